/* Usage: probes WORK COUNT
 *
 * Does some work, and prints `held` when it holds the most. It then stays until its input ends, so
 * that it can be measured from outside. Its last line is the seconds that the work took. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

static int rank, ranks, count;
static double seconds;

static void hold(void) {
    MPI_Barrier(WORLD);
    seconds += MPI_Wtime();
    if (rank == 0) {
        printf("held\n");
        fflush(stdout);
        while (getchar() != EOF) continue;
    }
    MPI_Barrier(WORLD);
    seconds -= MPI_Wtime();
}

static void polls(void) {
    for (int found, step = 0; step < count; step++) {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, MPI_STATUS_IGNORE);
    }
    hold();
}

static void ring(void) {
    for (int token = rank, step = 0; step < count; step++) {
        MPI_Sendrecv_replace(&token, 1, MPI_INT, (rank + 1) % ranks, 0, (rank + ranks - 1) % ranks, 0,
                             WORLD, MPI_STATUS_IGNORE);
    }
    hold();
}

/* Rank 1 finds COUNT messages waiting, and takes the last first. */
static void pending(void) {
    for (int tag = 0; rank == 0 && tag < count; tag++) MPI_Send(&tag, 1, MPI_INT, 1, tag, WORLD);
    hold();
    for (int got, tag = count - 1; rank == 1 && tag >= 0; tag--) {
        MPI_Recv(&got, 1, MPI_INT, 0, tag, WORLD, MPI_STATUS_IGNORE);
        if (got != tag) MPI_Abort(WORLD, 1);
    }
}

static void communicators(void) {
    MPI_Comm *copies = malloc(count * sizeof *copies);
    for (int i = 0; i < count; i++) MPI_Comm_dup(WORLD, &copies[i]);
    for (int i = 0; i < count; i++) MPI_Barrier(copies[i]);
    hold();
    for (int i = 0; i < count; i++) MPI_Comm_free(&copies[i]);
}

/* What the first 4 GiB of a ping-pong of COUNT bytes take beyond the second. */
static void warming(void) {
    char *sent = memset(malloc(count), 1, count), *received = memset(malloc(count), 2, count);
    double times[3];
    for (int lap = 0; lap < 3; lap++) {
        times[lap] = MPI_Wtime();
        for (long step = 0; lap < 2 && step < (4L << 30) / count; step++) {
            if (step % 2 == rank) MPI_Send(sent, count, MPI_BYTE, 1 - rank, 0, WORLD);
            else MPI_Recv(received, count, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        }
    }
    seconds -= 2 * (times[2] - times[1]);
    hold();
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    count = atoi(argv[2]);
    MPI_Barrier(WORLD);
    seconds = -MPI_Wtime();
    if (strcmp(argv[1], "polls") == 0) polls();
    if (strcmp(argv[1], "ring") == 0) ring();
    if (strcmp(argv[1], "pending") == 0) pending();
    if (strcmp(argv[1], "communicators") == 0) communicators();
    if (strcmp(argv[1], "warming") == 0) warming();
    MPI_Barrier(WORLD);
    if (rank == 0) printf("%.6e\n", seconds + MPI_Wtime());
    MPI_Finalize();
    return 0;
}
