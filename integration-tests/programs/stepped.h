/* A job that does one round for each byte of its input, as the harness's Stepper expects. */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int rank, size, rounds, last_byte;

#define REQUIRE(condition)                                                  \
    do {                                                                    \
        if (!(condition)) {                                                 \
            fprintf(stderr, "rank %d: %s is false\n", rank, #condition);    \
            MPI_Abort(MPI_COMM_WORLD, 1);                                   \
        }                                                                   \
    } while (0)

static inline uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15u;
    return state ^ state >> 29;
}

static inline void join(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

/* Ends a round, mixes every rank's state and the next byte into this one's, and says if there is one. */
static inline int next_round(uint64_t *state) {
    uint64_t sum;
    MPI_Allreduce(state, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) fprintf(stderr, "round %d\n", rounds);
    int byte = rank == 0 ? getchar() : 0;
    MPI_Bcast(&byte, 1, MPI_INT, 0, MPI_COMM_WORLD);
    *state = mix(mix(*state, sum), byte);
    rounds++;
    last_byte = byte;
    return byte != EOF;
}
