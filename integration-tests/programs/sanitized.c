/* Uses the heap in every round. With an argument, rank 0 leaks what it takes. */
#include "stepped.h"

enum { WORDS = 100 };

static uint64_t *volatile block;

int main(int argc, char **argv) {
    join();
    uint64_t state = rank + 1;
    while (next_round(&state)) {
        block = calloc(WORDS, sizeof state);
        block[rounds % WORDS] = state;
        MPI_Allreduce(MPI_IN_PLACE, block, WORDS, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
        printf("rank %d round %d sum %" PRIx64 "\n", rank, rounds, block[rounds % WORDS]);
        if (argc == 1 || rank != 0) free(block);
        block = NULL;
    }
    MPI_Finalize();
    return 0;
}
