/* channels RADIX ROUTING [ROUNDS]
 *
 * Two engines, brackets and a stream, all with traffic in flight from one round to the next. With ROUNDS it takes
 * checkpoints, and at round $STOP_AT it waits for ever; without, it does a round for each byte of input.
 *
 * Every message says which of its sender's it is. It also carries a digest of the order in which its sender saw
 * things, which depends on timing, so a replay that differs in any step sends something else. */
#include <string.h>
#include <undying.h>
#include <unistd.h>

#include "stepped.h"

enum { MAX_RANKS = 16, MOST_WORDS = 40000, PARCELS = 5, CHECKPOINT_EVERY = 10 };
enum { MAIL, PROPOSALS, DECISIONS, STREAM, FLOWS };
#define OK(call) REQUIRE((call) >= 0)

static undying_engine mailbox, parliament;
static undying_brackets brackets;
static undying_stream stream;
static struct {
    uint64_t result, order, sent, received;
    uint64_t next[FLOWS][MAX_RANKS];
    uint64_t approvals, asked;
} state;
static uint64_t words[MOST_WORDS];

/* Mostly small, and now and then several flits or enough to be logged once. */
static size_t length(uint64_t number) { return number % 31 == 7 ? MOST_WORDS : number % 7 == 3 ? 2500 : 2 + number % 3; }

static size_t compose(uint64_t number, int receivers) {
    words[0] = state.order;
    for (size_t i = 1; i < length(number); i++) words[i] = number * i + rank;
    state.sent += state.order * receivers;
    return length(number) * sizeof *words;
}

static void inspect(int source, uint64_t number, const uint64_t *data, size_t bytes) {
    REQUIRE(bytes == length(number) * sizeof *data && (uintptr_t)data % 8 == 0);
    for (size_t i = 1; i < length(number); i++) REQUIRE(data[i] == number * i + source);
    state.received += data[0];
    state.order = mix(state.order, source);
}

static void take(int flow, const undying_message *message) {
    inspect(message->source, state.next[flow][message->source]++, message->data, message->bytes);
}

static int objector(int source, uint64_t id) { return mix(source + 1, id) % (2 * size); }

static int vote(const undying_proposal *proposal, void *context) {
    REQUIRE(context == &state && proposal->id == state.next[PROPOSALS][proposal->source]++);
    /* Its origin had waited for the one before the last. */
    REQUIRE(state.next[DECISIONS][proposal->source] + 1 >= proposal->id);
    inspect(proposal->source, proposal->id, proposal->data, proposal->bytes);
    return objector(proposal->source, proposal->id) != rank;
}

static void decided(const undying_proposal *proposal, int approved) {
    REQUIRE(proposal->id == state.next[DECISIONS][proposal->source]++);
    REQUIRE(approved == (objector(proposal->source, proposal->id) >= size));
    state.approvals += approved;
    state.order = mix(state.order, proposal->id);
}

static void approved(const undying_proposal *proposal, void *context) { decided(proposal, 1); }
static void rejected(const undying_proposal *proposal, void *context) { decided(proposal, 0); }

static void poll_all(void) {
    undying_message message;
    while (undying_engine_receive(mailbox, 0, &message) == 1) take(MAIL, &message);
    while (undying_stream_receive(stream, 0, &message) == 1) take(STREAM, &message);
}

static void end_iteration(uint64_t iteration) {
    undying_message some[3];
    int seen = 0;
    OK(undying_brackets_end(brackets, iteration));
    for (int count; (count = undying_brackets_read(brackets, iteration, some, 3));) {
        OK(count);
        for (int i = 0; i < count; i++, seen++) {
            REQUIRE(some[i].source == seen / PARCELS);
            inspect(some[i].source, iteration + seen % PARCELS, some[i].data, some[i].bytes);
        }
    }
    REQUIRE(seen == size * PARCELS);
}

static void ask(void) {
    const uint64_t id = state.asked++;
    const int expected = objector(rank, id) >= size ? UNDYING_APPROVED : UNDYING_REJECTED;
    REQUIRE(undying_engine_decision(parliament, id, 1) == expected);
}

/* It ends with this round's proposal open, its iteration unsealed and its stream unflushed. */
static void work(uint64_t round) {
    uint64_t iteration;
    OK(undying_engine_broadcast(mailbox, words, compose(round, size - 1)));
    OK(undying_engine_propose(parliament, round, words, compose(round, size)));
    OK(undying_brackets_begin(brackets, &iteration));
    REQUIRE(iteration == round);
    for (int i = 0; i < size * PARCELS; i++)
        OK(undying_brackets_send(brackets, round, i % size, words, compose(round + i / size, 1)));
    poll_all();
    if (round > 0) ask(), end_iteration(round - 1);
    /* No rank may go into a call that does not serve while another needs its vote. */
    MPI_Request all_have_asked;
    MPI_Ibarrier(MPI_COMM_WORLD, &all_have_asked);
    for (int done = 0; !done; MPI_Test(&all_have_asked, &done, MPI_STATUS_IGNORE)) OK(undying_progress());
    for (int peer = 0; peer < size; peer++) OK(undying_stream_send(stream, peer, words, compose(round, 1)));
}

static void finish(uint64_t total) {
    OK(undying_engine_drain(parliament));
    OK(undying_engine_drain(mailbox));
    OK(undying_stream_drain(stream));
    if (total > 0) ask(), end_iteration(total - 1);
    poll_all();
    for (int peer = 0; peer < size; peer++)
        for (int flow = 0; flow < FLOWS; flow++)
            REQUIRE(state.next[flow][peer] == (flow == MAIL && peer == rank ? 0 : total));
    uint64_t balance = state.sent - state.received;
    MPI_Allreduce(MPI_IN_PLACE, &balance, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    REQUIRE(balance == 0);
    printf("rank %d did %" PRIu64 " rounds, with %" PRIu64 " approvals\n", rank, total, state.approvals);
    OK(undying_engine_free(&parliament));
    OK(undying_brackets_free(&brackets));
    OK(undying_stream_free(&stream));
    /* The mailbox is left to MPI_Finalize. */
    MPI_Finalize();
}

int main(int argc, char **argv) {
    join();
    const int radix = atoi(argv[1]), routing = atoi(argv[2]);
    const undying_voter voter = {vote, approved, rejected, &state};
    OK(undying_engine_create(MPI_COMM_WORLD, radix, NULL, &mailbox));
    OK(undying_engine_create(MPI_COMM_WORLD, radix, &voter, &parliament));
    OK(undying_brackets_create(MPI_COMM_WORLD, routing, &brackets));
    OK(undying_stream_create(MPI_COMM_WORLD, routing, &stream));
    OK(undying_protect("state", &state, sizeof state));
    OK(undying_protect("rounds", &rounds, sizeof rounds));
    /* The prologue has traffic of its own, which a restored rank replays. */
    work(0);
    if (undying_restore() == 0) rounds = 1;
    if (argc == 3) {
        uint64_t round = 1;
        for (rounds = 0; next_round(&state.result); round++) work(round);
        finish(round);
        return 0;
    }
    while (rounds < atoi(argv[3])) {
        if (getenv("STOP_AT") && rounds == atoi(getenv("STOP_AT"))) {
            MPI_Barrier(MPI_COMM_WORLD);
            fprintf(stderr, "rank %d waits\n", rank);
            for (;;) pause();
        }
        work(rounds++);
        if ((rounds + rank % 3) % CHECKPOINT_EVERY == 0) OK(undying_checkpoint());
    }
    finish(rounds);
}
