/* Reads a line of standard input and one of a file in each step, and takes a checkpoint after it. */
#include "stepped.h"
#include <undying.h>

int main(void) {
    long typed, listed;
    join();
    FILE *table = fopen("table", "r");
    REQUIRE(fseek(table, 2, SEEK_SET) == 0 && fscanf(table, "%ld", &listed) == 1);
    undying_protect("rounds", &rounds, sizeof rounds);
    REQUIRE(undying_restore() >= 0);
    while (fscanf(table, "%ld", &listed) == 1) {
        REQUIRE(rank != 0 || scanf("%ld", &typed) == 1);
        MPI_Bcast(&typed, 1, MPI_LONG, 0, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        printf("rank %d round %d: %ld %ld at %ld\n", rank, ++rounds, typed, listed, ftell(table));
        REQUIRE(undying_checkpoint() == 0);
    }
    MPI_Finalize();
    return 0;
}
