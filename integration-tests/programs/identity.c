/* Prints who and where this rank is. It fails if the file that $FAIL_IF names exists. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, sum, found, *appnum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &found);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (getenv("FAIL_IF") && access(getenv("FAIL_IF"), F_OK) == 0) MPI_Abort(MPI_COMM_WORLD, 9);
    printf("rank %d of %d, sum %d, program %d, %s, %s, in %s\n", rank, size, sum,
           found ? *appnum : -1, argc > 1 ? argv[1] : "-", getenv("COLOUR") ?: "-",
           strrchr(getcwd(NULL, 0), '/') + 1);
    return MPI_Finalize();
}
