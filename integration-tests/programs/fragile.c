/* Usage: fragile output|file|code|hang|always
 *
 * For two ranks. Rank 1 can tell that it was restarted, by the processor's own counter, which no
 * replay covers. It then goes wrong in the named way; with `always`, in every run. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    unsigned long long born = __builtin_ia32_rdtsc(), met;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    met = __builtin_ia32_rdtsc();
    MPI_Bcast(&met, 1, MPI_UNSIGNED_LONG_LONG, 0, MPI_COMM_WORLD);
    for (int step = 0; step < 200; step++) MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();

    if (rank == 0) return 0;
    if (strcmp(argv[1], "always") == 0) printf("took %llu cycles\n", met - born);
    if (born < met) return 0;
    if (strcmp(argv[1], "output") == 0) printf("born again\n");
    if (strcmp(argv[1], "file") == 0) fclose(fopen("scar", "w"));
    while (strcmp(argv[1], "hang") == 0) pause();
    return strcmp(argv[1], "code") == 0 ? 9 : 0;
}
