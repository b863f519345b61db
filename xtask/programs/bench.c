/* Usage: bench OPERATION SIZE SECONDS
 *
 * Prints the microseconds that one operation takes. Batches double until one lasts SECONDS, so the
 * earlier ones are the warm-up. `nothing` and `polls` print no time. It compiles against any MPI. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int rank, size;
static char *sent, *received;

/* One way: the ranks take turns. */
static void pingpong(long step) {
    if (step % 2 == rank) {
        MPI_Send(sent, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(received, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static void barrier(long step) { MPI_Barrier(MPI_COMM_WORLD); }

static void allreduce(long step) {
    MPI_Allreduce(sent, received, size / sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void read_clock(long step) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
}

static void wtime(long step) { MPI_Wtime(); }

static void measure(void (*operation)(long), double enough) {
    for (long count = 2;; count *= 2) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        for (long step = 0; step < count; step++) operation(step);
        double seconds = MPI_Wtime() - start;
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        if (seconds < enough) continue;
        if (rank == 0) printf("%.6f\n", 1e6 * seconds / count);
        return;
    }
}

/* Polls SIZE times, then stays until its input ends, so that its log can be measured. */
static void polls(void) {
    for (int found, step = 0; step < size; step++) {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    }
    printf("polled\n");
    fflush(stdout);
    while (getchar() != EOF) continue;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *name = argv[1];
    double seconds = atof(argv[3]);
    size = atoi(argv[2]);
    sent = memset(malloc(size + 1), 1, size);
    received = memset(malloc(size + 1), 2, size);

    if (strcmp(name, "pingpong") == 0) measure(pingpong, seconds);
    if (strcmp(name, "barrier") == 0) measure(barrier, seconds);
    if (strcmp(name, "allreduce") == 0) measure(allreduce, seconds);
    if (strcmp(name, "clock_gettime") == 0) measure(read_clock, seconds);
    if (strcmp(name, "MPI_Wtime") == 0) measure(wtime, seconds);
    if (strcmp(name, "polls") == 0) polls();
    MPI_Finalize();
    return 0;
}
