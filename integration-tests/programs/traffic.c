/* Usage: traffic KIB MESSAGES [slow|burst]
 *
 * A stepped job. Each round, every rank sends MESSAGES messages of KIB to the next. If slow, only rank 0
 * sends, and rank 1 dawdles over each message; they say when they are through all and a quarter of them.
 * In a burst only the first round has any. Built with OpenMP, every rank has threads. Each also fills
 * $BALLAST_MIB of memory that it never uses. */
#include "stepped.h"
#include <string.h>
#include <unistd.h>

/* One word of every page changes from message to message, and is looked at. */
enum { STRIDE = 512 };

int main(int argc, char **argv) {
    int words = atoi(argv[1]) * 128, messages = atoi(argv[2]), slow = argc > 3 && *argv[3] == 's';
    int burst = argc > 3 && *argv[3] == 'b';
    uint64_t *out = calloc(words, sizeof *out), *in = calloc(words, sizeof *in), state;
    size_t ballast_bytes = getenv("BALLAST_MIB") ? atol(getenv("BALLAST_MIB")) << 20 : 0;
    char *volatile ballast = malloc(ballast_bytes);
    memset(ballast, 1, ballast_bytes);
    join();
    state = rank;
    int next = slow && rank != 0 ? MPI_PROC_NULL : (rank + 1) % size;
    /* The wildcard and the clock give the other logs something to trim. */
    int previous = slow && rank != 1 ? MPI_PROC_NULL : MPI_ANY_SOURCE;
    while (next_round(&state)) {
        uint64_t sum = 0;
#ifdef _OPENMP
#pragma omp parallel for num_threads(2) reduction(+ : sum)
#endif
        for (int i = 0; i < 100; i++) sum += mix(state, i);
        for (int message = 0; message < messages && (!burst || rounds == 1); message++) {
            for (int i = 0; i < words; i += STRIDE) out[i] = mix(state, sum + i);
            MPI_Sendrecv(out, words, MPI_UINT64_T, next, 0, in, words, MPI_UINT64_T, previous, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
            for (int i = 0; i < words; i += STRIDE) state = mix(state, in[i]);
            REQUIRE(MPI_Wtime() >= 0);
            if (slow && rank == 1) usleep(3000);
            if (slow && message == (rank == 0 ? messages - 1 : messages / 4)) fprintf(stderr, "rank %d is through\n", rank);
        }
        printf("rank %d round %d state %016" PRIx64 "\n", rank, rounds, state);
    }
    MPI_Finalize();
    return 0;
}
