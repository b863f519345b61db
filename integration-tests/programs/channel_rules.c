/* What engines, brackets and streams promise about ordinary MPI calls, and what they refuse. */
#include <pthread.h>
#include <sched.h>
#include <undying.h>

#include "check.h"

static undying_message message;
static int value;

static void await_last_rank(void) {
    if (rank < size - 1) MPI_Recv(NULL, 0, MPI_INT, size - 1, 0, WORLD, MPI_STATUS_IGNORE);
    else for (int peer = 0; peer < rank; peer++) MPI_Send(NULL, 0, MPI_INT, peer, 0, WORLD);
}

/* The last rank is two hops from rank 0, and all the others sit in MPI_Recv until it has heard. */
static void ranks_in_ordinary_calls_relay(void) {
    undying_engine engine;
    undying_brackets brackets;
    undying_stream stream;
    uint64_t iteration;
    CHECK(undying_engine_create(WORLD, 2, NULL, &engine) == 0);
    CHECK(undying_brackets_create(WORLD, UNDYING_ROUTE_MESH, &brackets) == 0);
    CHECK(undying_stream_create(WORLD, UNDYING_ROUTE_MESH, &stream) == 0);
    CHECK(undying_brackets_begin(brackets, &iteration) == 0);
    if (rank == 0) {
        CHECK(undying_engine_broadcast(engine, "mail", 5) == 0);
        CHECK(undying_brackets_send(brackets, iteration, size - 1, "bracketed", 10) == 0);
        CHECK(undying_stream_send(stream, size - 1, "streamed", 9) == 0);
    }
    CHECK(undying_brackets_seal(brackets, iteration) == 0);
    if (rank == size - 1) {
        CHECK(undying_engine_receive(engine, 1, &message) == 1 && !strcmp(message.data, "mail"));
        CHECK(undying_stream_receive(stream, 1, &message) == 1 && !strcmp(message.data, "streamed"));
        CHECK(undying_brackets_end(brackets, iteration) == 0);
        CHECK(undying_brackets_read(brackets, iteration, &message, 1) == 1 && !strcmp(message.data, "bracketed"));
    }
    await_last_rank();
    CHECK(undying_engine_free(&engine) == 0 && undying_brackets_free(&brackets) == 0);
    CHECK(undying_stream_free(&stream) == 0 && stream == 0);
}

/* Rank 0 never flushes, and each of its calls ends only after rank 1 has had the parcel before it. */
static void a_stream_flushes_before_every_kind_of_wait(void) {
    undying_stream stream;
    MPI_Request request;
    CHECK(undying_stream_create(WORLD, UNDYING_ROUTE_AUTO, &stream) == 0);
    for (int kind = 0; kind < 7; kind++) {
        int done = 0;
        if (rank == 0) CHECK(undying_stream_send(stream, 1, NULL, 0) == 0);
        if (rank == 1) CHECK(undying_stream_receive(stream, 1, &message) == 1 && !message.bytes && !message.data);
        if (kind == 0) MPI_Barrier(WORLD);
        if (rank == 1 && kind == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        if (rank == 1 && kind > 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        if (rank != 0 || kind == 0) continue;
        if (kind == 1) MPI_Ssend(NULL, 0, MPI_INT, 1, 0, WORLD);
        if (kind == 2) MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE);
        if (kind == 2 || kind == 3) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        if (kind < 4) continue;
        MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &request);
        if (kind == 4) MPI_Wait(&request, MPI_STATUS_IGNORE);
        while (!done) {
            if (kind == 6) CHECK(undying_stream_send(stream, 2, NULL, 0) == 0);
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
    }
    CHECK(undying_stream_free(&stream) == 0);
}

/* Each rank waits on an engine of its own, for votes that the others cast while they wait on theirs. */
static void a_wait_serves_every_engine(void) {
    undying_engine engines[MAX_RANKS];
    for (int i = 0; i < size; i++) CHECK(undying_engine_create(WORLD, 0, NULL, &engines[i]) == 0);
    CHECK(undying_engine_propose(engines[rank], 7, NULL, 0) == 0);
    CHECK(undying_engine_decision(engines[rank], 7, 1) == UNDYING_APPROVED);
    CHECK(undying_engine_decision(engines[rank], 7, 1) == UNDYING_ERR_ARGUMENT);
    for (int i = 0; i < size; i++) CHECK(undying_engine_free(&engines[i]) == 0);
}

enum { THREADS = 3, PROPOSALS_EACH = 20 };

static int count_slowly(const undying_proposal *proposal, void *votes) {
    const int before = *(int *)votes;
    sched_yield();
    return *(int *)votes = before + 1;
}

static void *propose_in_turn(void *engine) {
    for (int id = 0; id < PROPOSALS_EACH; id++) {
        CHECK(undying_engine_propose(*(undying_engine *)engine, id, NULL, 0) == 0);
        CHECK(undying_engine_decision(*(undying_engine *)engine, id, 1) == UNDYING_APPROVED);
    }
    return NULL;
}

/* Any thread may carry out another's decision, but no two vote at once. */
static void threads_share_the_serving(void) {
    undying_engine engines[THREADS];
    pthread_t threads[THREADS];
    int votes = 0;
    const undying_voter voter = {.vote = count_slowly, .context = &votes};
    for (int i = 0; i < THREADS; i++) CHECK(undying_engine_create(WORLD, 2, &voter, &engines[i]) == 0);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, propose_in_turn, &engines[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) CHECK(undying_engine_free(&engines[i]) == 0);
    CHECK(votes == size * THREADS * PROPOSALS_EACH);
}

static int meddle(const undying_proposal *proposal, void *engine) {
    CHECK(undying_progress() == UNDYING_ERR_ORDER && undying_engine_free(engine) == UNDYING_ERR_ORDER);
    CHECK(undying_checkpoint() == UNDYING_ERR_BUSY);
    if (proposal->source == rank) CHECK(undying_engine_broadcast(*(undying_engine *)engine, &rank, sizeof rank) == 0);
    return 1;
}

static void a_callback_may_send_but_not_wait(void) {
    undying_engine engine;
    CHECK(undying_engine_create(WORLD, 0, &(undying_voter){.vote = meddle, .context = &engine}, &engine) == 0);
    CHECK(undying_engine_propose(engine, 0, NULL, 0) == 0);
    CHECK(undying_engine_drain(engine) == 0);
    for (int i = 1; i < size; i++)
        CHECK(undying_engine_receive(engine, 1, &message) == 1 && *(const int *)message.data == message.source);
    CHECK(undying_engine_receive(engine, 1, &message) == 0);
    CHECK(undying_engine_broadcast(engine, NULL, 0) == UNDYING_ERR_ORDER);
    CHECK(undying_engine_free(&engine) == 0);
}

static void mistakes_are_refused(void) {
    undying_engine engine;
    undying_brackets brackets;
    uint64_t iteration;
    CHECK(undying_restore() == 0);
    CHECK(undying_engine_create(MPI_COMM_NULL, 0, NULL, &engine) == UNDYING_ERR_ARGUMENT);
    CHECK(undying_engine_create(WORLD, 1, NULL, &engine) == UNDYING_ERR_ARGUMENT);
    CHECK(undying_engine_create(WORLD, 0, NULL, NULL) == UNDYING_ERR_ARGUMENT);
    CHECK(undying_brackets_create(WORLD, -1, &brackets) == UNDYING_ERR_ARGUMENT);
    CHECK(undying_engine_create(WORLD, 0, NULL, &engine) == 0);
    CHECK(undying_brackets_create(WORLD, 0, &brackets) == 0);
    CHECK(undying_checkpoint() == UNDYING_ERR_BUSY);
    CHECK(undying_engine_broadcast(brackets, NULL, 0) == UNDYING_ERR_ARGUMENT);
    CHECK(undying_engine_broadcast(engine, NULL, 1) == UNDYING_ERR_ARGUMENT);
    CHECK(undying_stream_receive(engine, 1, &message) == UNDYING_ERR_ARGUMENT);
    CHECK(undying_brackets_end(brackets, 0) == UNDYING_ERR_ORDER);
    CHECK(undying_brackets_begin(brackets, &iteration) == 0);
    CHECK(undying_brackets_send(brackets, 0, size, NULL, 0) == UNDYING_ERR_ARGUMENT);
    CHECK(undying_brackets_send(brackets, 0, 0, &value, 1ul << 32) == UNDYING_ERR_ARGUMENT);
    CHECK(undying_brackets_read(brackets, 0, &message, 1) == UNDYING_ERR_ORDER);
    CHECK(undying_brackets_seal(brackets, 0) == 0);
    CHECK(undying_brackets_send(brackets, 0, 0, NULL, 0) == UNDYING_ERR_ORDER);
    if (rank == 0) {
        CHECK(undying_engine_propose(engine, 1, NULL, 0) == 0);
        CHECK(undying_engine_decision(engine, 1, 0) == UNDYING_OPEN);
        CHECK(undying_engine_propose(engine, 1, NULL, 0) == UNDYING_ERR_ORDER);
    }
    MPI_Barrier(WORLD);
    const undying_engine stale = engine;
    CHECK(undying_engine_free(&engine) == 0 && undying_brackets_free(&brackets) == 0);
    CHECK(undying_engine_broadcast(stale, NULL, 0) == UNDYING_ERR_ARGUMENT);
    CHECK(undying_checkpoint() == 0);
}

MAIN(ranks_in_ordinary_calls_relay, a_stream_flushes_before_every_kind_of_wait, a_wait_serves_every_engine,
     a_callback_may_send_but_not_wait, mistakes_are_refused, threads_share_the_serving)
