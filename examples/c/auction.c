/* Ranks announce bids with no matching call, vote on who has won, and pay in a bracketed iteration.
 *
 *     undying cc -o auction auction.c
 *     undying run -n 4 --kill rank:2@msg:100 ./auction */
#include <mpi.h>
#include <stdio.h>
#include <undying.h>

enum { BIDS = 100 };

struct bid {
    int amount, bidder;
};

struct book {
    struct bid best;
    int sales;
};

/* A call that fails has already said why. */
static int checked(int result) {
    if (result < 0) MPI_Abort(MPI_COMM_WORLD, 1);
    return result;
}

static void note(struct book *book, struct bid bid) {
    if (bid.amount > book->best.amount || (bid.amount == book->best.amount && bid.bidder < book->best.bidder))
        book->best = bid;
}

static int is_the_best(const undying_proposal *claim, void *book) {
    return ((struct book *)book)->best.bidder == claim->source;
}

static void sell(const undying_proposal *claim, void *book) { ((struct book *)book)->sales++; }

int main(int argc, char **argv) {
    int rank, size;
    struct book book = {0};
    undying_engine bids, claims;
    undying_brackets payments;
    undying_message message;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    checked(undying_engine_create(MPI_COMM_WORLD, 0, NULL, &bids));
    for (int turn = 1; turn <= BIDS; turn++) {
        const struct bid bid = {(turn * 7919 + rank * 104729) % 10007, rank};
        note(&book, bid);
        checked(undying_engine_broadcast(bids, &bid, sizeof bid));
        while (checked(undying_engine_receive(bids, 0, &message))) note(&book, *(const struct bid *)message.data);
    }
    checked(undying_engine_drain(bids));
    while (checked(undying_engine_receive(bids, 0, &message))) note(&book, *(const struct bid *)message.data);
    checked(undying_engine_free(&bids));

    /* Every rank claims to have won, and only one claim gets every vote. */
    const undying_voter voter = {.vote = is_the_best, .approved = sell, .context = &book};
    checked(undying_engine_create(MPI_COMM_WORLD, 0, &voter, &claims));
    checked(undying_engine_propose(claims, 1, NULL, 0));
    const int has_won = checked(undying_engine_decision(claims, 1, 1)) == UNDYING_APPROVED;
    checked(undying_engine_free(&claims));

    /* The winner pays coin by coin, and no rank is told how many to expect. */
    uint64_t iteration;
    int coins = 0;
    checked(undying_brackets_create(MPI_COMM_WORLD, UNDYING_ROUTE_AUTO, &payments));
    checked(undying_brackets_begin(payments, &iteration));
    for (int coin = 0; has_won && coin < book.best.amount; coin++)
        checked(undying_brackets_send(payments, iteration, coin % size, &coin, sizeof coin));
    checked(undying_brackets_end(payments, iteration));
    while (checked(undying_brackets_read(payments, iteration, &message, 1))) coins++;
    checked(undying_brackets_free(&payments));

    MPI_Allreduce(MPI_IN_PLACE, &coins, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (has_won) printf("rank %d has won, and paid %d coins\n", rank, coins);
    MPI_Finalize();
    return book.sales != 1 || coins != book.best.amount;
}
