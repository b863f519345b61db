/* Makes a persistent request of every kind in its prologue, and starts them all in each of 40 steps.
 * It takes checkpoints, and waits for good at step $STOP_AT. */
#include <undying.h>
#include <unistd.h>

#include "stepped.h"

enum { STEPS = 40, SHARED = 20000, REQUESTS = 8 };

static uint64_t state, sum, got[2], wide[SHARED];
static MPI_Request requests[REQUESTS];

static void step(void) {
    if (rank == 1) wide[SHARED - 1] = state;
    MPI_Startall(REQUESTS, requests);
    MPI_Pready(0, requests[0]);
    MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);
    state = mix(mix(mix(state, sum), got[0] + 3 * got[1]), wide[SHARED - 1]);
}

int main(void) {
    join();
    const MPI_Comm world = MPI_COMM_WORLD;
    const MPI_Datatype word = MPI_UINT64_T;
    const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Psend_init(&state, 1, 1, word, next, 0, world, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(&got[0], 1, 1, word, previous, 0, world, MPI_INFO_NULL, &requests[1]);
    MPI_Ssend_init(&state, 1, word, previous, 1, world, &requests[2]);
    MPI_Recv_init(&got[1], 1, word, MPI_ANY_SOURCE, 1, world, &requests[3]);
    MPI_Allreduce_init(&state, &sum, 1, word, MPI_SUM, world, MPI_INFO_NULL, &requests[4]);
    MPI_Bcast_init(wide, SHARED, word, 1, world, MPI_INFO_NULL, &requests[5]);
    for (int i = 6; i < REQUESTS; i++) MPI_Barrier_init(world, MPI_INFO_NULL, &requests[i]);
    state = rank + 1;
    step();

    undying_protect("state", &state, sizeof state);
    undying_protect("rounds", &rounds, sizeof rounds);
    REQUIRE(undying_restore() >= 0);
    while (rounds < STEPS) {
        if (getenv("STOP_AT") && rounds == atoi(getenv("STOP_AT"))) {
            fprintf(stderr, "rank %d waits\n", rank);
            for (;;) pause();
        }
        step();
        printf("rank %d round %d state %016" PRIx64 "\n", rank, ++rounds, state);
        if (rounds % (5 + rank) == 0) REQUIRE(undying_checkpoint() == 0);
    }
    for (int i = 0; i < REQUESTS; i++) MPI_Request_free(&requests[i]);
    MPI_Finalize();
    return 0;
}
