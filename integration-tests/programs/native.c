/* Sums each number on standard input over the ranks, prints it and appends it to sums.txt. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, number, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (;;) {
        if (rank == 0 && scanf("%d", &number) != 1) number = -1;
        MPI_Bcast(&number, 1, MPI_INT, 0, MPI_COMM_WORLD);
        if (number < 0) return MPI_Finalize();
        MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (rank != 0) continue;
        FILE *sums = fopen("sums.txt", "a");
        fprintf(sums, "%d\n", sum);
        fclose(sums);
        printf("sum %d\n", sum);
        fflush(stdout);
    }
}
