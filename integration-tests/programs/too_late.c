/* Usage: too_late MPI_Send|MPI_Start
 *
 * Makes that call after MPI_Finalize, with handles of its own that it has not freed. */
#include <mpi.h>
#include <string.h>

int main(int argc, char **argv) {
    int word = 0;
    MPI_Comm copy;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Send_init(&word, 1, MPI_INT, 0, 0, copy, &request);
    MPI_Finalize();
    if (strcmp(argv[1], "MPI_Send") == 0) return MPI_Send(&word, 1, MPI_INT, 0, 0, copy);
    return MPI_Start(&request);
}
