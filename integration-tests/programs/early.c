/* Executes itself again, as programs do that adjust their own environment, then changes a file and
 * draws a number before MPI_Init. Rank 0 then waits for a byte of input. */
#define _GNU_SOURCE
#include <sys/random.h>

#include "paced.h"

int main(int argc, char **argv) {
    if (!getenv("SECOND_STAGE")) {
        CHECK(getrandom(&state, 4, 0) == 4);
        setenv("SECOND_STAGE", "1", 1);
        execv(argv[argc - 1], argv);
    }
    closefrom(3);
    uint64_t drawn;
    rank = atoi(getenv("PMI_RANK"));
    CHECK(getrandom(&drawn, 8, 0) == 8);
    FILE *file = fopen(own("early"), "a");
    CHECK(fwrite(&drawn, 8, 1, file) == 1 && fclose(file) == 0);
    fprintf(stderr, "rank %d has drawn\n", rank);
    CHECK(rank > 0 || getchar() != EOF);

    join();
    for (int i = 0; i < 10; i++) MPI_Barrier(MPI_COMM_WORLD);
    file = fopen(own("late"), "a");
    CHECK(fwrite(&drawn, 8, 1, file) == 1 && fclose(file) == 0);
    MPI_Finalize();
    return 0;
}
