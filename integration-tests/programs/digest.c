/* Usage: digest [FILE]
 *
 * Rank 0 reads the file, or else its input, in pieces of many sizes, and tells the others what
 * it has had so far, which they print. The job ends with its input. */
#include "paced.h"

int main(int argc, char **argv) {
    static char piece[150000];
    join();
    FILE *input = argc > 1 ? fopen(argv[1], "r") : stdin;
    for (int length = 1; length > 0; round_number++) {
        if (rank == 0) length = fread(piece, 1, 1 + state % sizeof piece, input);
        MPI_Bcast(&length, 1, MPI_INT, 0, MPI_COMM_WORLD);
        if (rank == 0) absorb(piece, length);
        MPI_Bcast(&state, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
        printf("rank %d round %d state %016" PRIx64 "\n", rank, round_number, state);
        fflush(stdout);
    }
    if (rank == 0) {
        puts("rank 0 has read it all");
        fflush(stdout);
        getchar();
    }
    MPI_Finalize();
    return 0;
}
