/* Usage: pauses MEGABYTES
 *
 * Fills that much memory, and makes MPI calls for ever. Prints how many milliseconds each slow one took.
 * The processor's counter is not recorded, so a replay has nothing to catch up with. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <x86intrin.h>

char *ballast;

int main(int argc, char **argv) {
    size_t bytes = atol(argv[1]) * 1000000;
    ballast = malloc(bytes);
    memset(ballast, 1, bytes);
    MPI_Init(&argc, &argv);
    double began = MPI_Wtime(), first = __rdtsc();
    usleep(100000);
    double ticks_per_millisecond = (__rdtsc() - first) / (MPI_Wtime() - began) / 1000;
    for (;;) {
        double before = __rdtsc();
        MPI_Barrier(MPI_COMM_WORLD);
        double took = (__rdtsc() - before) / ticks_per_millisecond;
        if (took > 1) fprintf(stderr, "%.1f\n", took);
        usleep(1000);
    }
}
