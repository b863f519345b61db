/* Usage: rounds COUNT [paced]
 *
 * Each round mixes every rank's state with its neighbours' and with an allreduce, so a message that
 * is lost, repeated or reordered shows in all later lines. Every rank prints one line a round.
 *
 * If paced, rank 0 takes one byte of input before MPI_Init, before each round, before MPI_Finalize
 * and after it. The job then cannot get further than its test allows. */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_WORDS = 40000 };

static int paced;

static uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15u;
    return state ^ state >> 29;
}

static void pace(const char *place) {
    char byte;
    if (!paced) return;
    if (place) fprintf(stderr, "waiting %s\n", place);
    if (read(STDIN_FILENO, &byte, 1) < 0) abort();
}

/* From nothing to more than a segment of the log. */
static int words_in(int round) {
    static const int sizes[] = {1, 0, 100, 2048, 3, 2049, 17, MOST_WORDS, 5, 640, 1};
    return sizes[round % (sizeof sizes / sizeof *sizes)];
}

static uint64_t exchange(uint64_t state, int round, int to, int from) {
    static uint64_t out[MOST_WORDS], in[MOST_WORDS];
    int words = words_in(round);
    for (int i = 0; i < words; i++) out[i] = mix(state, i);
    MPI_Sendrecv(out, words, MPI_UINT64_T, to, round, in, words, MPI_UINT64_T, from, round,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < words; i++) state = mix(state, in[i]);
    return state;
}

int main(int argc, char **argv) {
    const char *early_rank = getenv("PMI_RANK");
    int rounds = atoi(argv[1]), rank, size;
    paced = argc > 2 && early_rank && strcmp(early_rank, "0") == 0;
    printf("rank %s starts\n", early_rank);
    fflush(stdout);

    pace("before MPI_Init");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    uint64_t state = rank + 1, sum;
    for (int round = 0; round < rounds; round++) {
        pace(NULL);
        int step = 1 + round % 3;
        state = exchange(state, round, (rank + step) % size, (rank + 3 * size - step) % size);
        MPI_Allreduce(&state, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
        state = mix(state, sum);
        printf("rank %d round %d state %016" PRIx64 "\n", rank, round, state);
        fflush(stdout);
    }
    pace("before MPI_Finalize");
    MPI_Finalize();
    pace("after MPI_Finalize");
    printf("rank %d ends\n", rank);
    return 0;
}
