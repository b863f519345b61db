/* An ordinary MPI program: each rank adds 1 to a token and passes it on. */
#include <mpi.h>
#include <stdio.h>

enum { STEPS = 10000 };

int main(int argc, char **argv) {
    int rank, size, token = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int next = (rank + 1) % size, previous = (rank + size - 1) % size;

    for (int step = 0; step < STEPS; step++) {
        token++;
        MPI_Sendrecv_replace(&token, 1, MPI_INT, next, 0, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (rank == 0) printf("the token was passed on %d times\n", token);
    MPI_Finalize();
    return token != STEPS;
}
