/* Usage: endings HOW [NUMBER]
 *
 * Rank 1 ends in the named way, while the others wait for it. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *how;

static int is(const char *name) { return strcmp(how, name) == 0; }

static void end_early(int number) {
    if (is("fault")) *(volatile int *)(size_t)number = 0;
    if (is("abort")) abort();
    if (is("raise")) raise(number);
    if (is("mpi-abort")) {
        printf("last words\n");
        MPI_Abort(MPI_COMM_WORLD, number);
    }
    if (is("exit")) exit(number);
    if (is("children")) {
        printf("system() gave %d\n", WEXITSTATUS(system("exit 3")));
        if (system("setsid sleep 1000 &") != 0) abort();
    }
    if (is("unterminated")) printf("no newline");
    if (is("never") && system("setsid sleep 1000 &") != 0) abort();
    if (is("never") || is("stall")) {
        printf("hanging\n");
        fflush(stdout);
        for (;;) pause();
    }
}

int main(int argc, char **argv) {
    int rank, number = argc > 2 ? atoi(argv[2]) : 0;
    how = argv[1];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) end_early(number);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return rank == 1 && is("return") ? number : 0;
}
