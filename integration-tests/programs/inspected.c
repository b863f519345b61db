/* Jobs whose insides are known. The first argument chooses one. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, size, next, previous;

/* Each round, each rank sends the next one 3 ints with tag 7 and `count` doubles with tag 9. */
static void ring(int rounds, int count) {
    double *doubles = calloc(count + 1, sizeof *doubles);
    for (int round = 0; round < rounds; round++) {
        int ints[3] = {rank, round, -1};
        doubles[0] = round + 0.5;
        MPI_Send(ints, 3, MPI_INT, next, 7, WORLD);
        MPI_Send(doubles, count, MPI_DOUBLE, next, 9, WORLD);
        MPI_Recv(ints, 3, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, IGNORE);
        MPI_Recv(doubles, count, MPI_DOUBLE, previous, 9, WORLD, IGNORE);
    }
    free(doubles);
}

/* After the ring, rank 0 broadcasts `text` on a copy of the world. */
static void traffic(int rounds, int count, char *text) {
    ring(rounds, count);
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Bcast(text, strlen(text), MPI_CHAR, 0, copy);
}

/* Rank 1 waits for tag 43, though rank 0 has sent 42. Rank 0 waits for an answer, and rank 2 polls. */
static void typo(void) {
    int value = 5, found = 0;
    if (rank == 0) {
        MPI_Send(&value, 1, MPI_INT, 1, 42, WORLD);
        MPI_Recv(&value, 1, MPI_INT, 1, 1, WORLD, IGNORE);
    } else if (rank == 1) {
        MPI_Recv(&value, 1, MPI_INT, 0, 43, WORLD, IGNORE);
    }
    while (rank == 2 && !found) {
        MPI_Iprobe(0, 44, WORLD, &found, IGNORE);
        usleep(500);
    }
}

static void mismatch(void) {
    int value = 1, sum;
    if (rank == 0) MPI_Reduce(&value, &sum, 1, MPI_INT, MPI_SUM, 0, WORLD);
    else MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
}

/* Each takes the other's message, so that nothing hangs. */
static void silent_mismatch(void) {
    int value = 1, both[2];
    if (rank == 0) MPI_Allreduce(&value, both, 1, MPI_INT, MPI_SUM, WORLD);
    else MPI_Allgather(&value, 1, MPI_INT, both, 1, MPI_INT, WORLD);
}

static void append(const char *prefix, long value) {
    char name[32];
    snprintf(name, sizeof name, "%s.%d", prefix, rank);
    FILE *file = fopen(name, "a");
    fprintf(file, "%ld\n", value);
    fclose(file);
}

__attribute__((noinline)) static void follow_bad_pointer(long token) {
    *(volatile long *)(token % 8) = token;
}

/* The token depends on standard input, a file, the clock and randomness. Rank 5 crashes with it. */
static void crash(void) {
    long token = 0, seed = 0;
    FILE *input = fopen("seed", "r+");
    if (fscanf(input, "%ld", &seed) != 1 || (rank == 0 && scanf("%ld", &token) != 1)) exit(3);
    for (int round = 0; round < 20; round++) {
        token = (token * 31 + seed + arc4random() + (long)(MPI_Wtime() * 1e6)) % 1000000007;
        MPI_Sendrecv_replace(&token, 1, MPI_LONG, next, 0, MPI_ANY_SOURCE, 0, WORLD, IGNORE);
        append("tokens", token);
    }
    printf("rank %d has token %ld\n", rank, token);
    fflush(stdout);
    MPI_Barrier(WORLD);
    if (rank == 5) follow_bad_pointer(token);
    MPI_Barrier(WORLD);
}

/* A child appends to a file. The rank reads its input to the end, and only then writes one. */
static void writers(void) {
    sigset_t done;
    int got;
    sigemptyset(&done);
    sigaddset(&done, SIGUSR1);
    sigprocmask(SIG_BLOCK, &done, NULL);
    if (fork() == 0) {
        int file = open("child", O_WRONLY | O_CREAT | O_APPEND, 0600);
        fprintf(stderr, "the child %s\n", write(file, "x", 1) == 1 ? "wrote" : "could not write");
        kill(getppid(), SIGUSR1);
        _exit(0);
    }
    sigwait(&done, &got);
    fprintf(stderr, "the rank reads\n");
    while (getchar() != EOF) {}
    append("late", 1);
}

/* The others wait in a broadcast until rank 0's input ends. */
static void idle(void) {
    int more = 1;
    while (more) {
        if (rank == 0) more = getchar() != EOF;
        MPI_Bcast(&more, 1, MPI_INT, 0, WORLD);
    }
}

static void *sleep_for_good(void *unused) {
    for (;;) pause();
    return unused;
}

/* A socket tells the real pid, while getpid keeps that of the first life. */
static int is_first_life(void) {
    int ends[2];
    socklen_t length = sizeof(struct ucred);
    struct ucred peer;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    getsockopt(ends[0], SOL_SOCKET, SO_PEERCRED, &peer, &length);
    return peer.pid == getpid();
}

/* A replay from the start never gets further than halfway. The thread rules out snapshots. */
static void halfway(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, sleep_for_good, NULL);
    ring(50, 1);
    if (!is_first_life()) sleep_for_good(NULL);
    ring(50, 1);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    const char *job = argv[1];
    if (!strcmp(job, "traffic")) traffic(atoi(argv[2]), atoi(argv[3]), argv[4]);
    if (!strcmp(job, "abort")) ring(atoi(argv[2]), atoi(argv[3])), MPI_Barrier(WORLD);
    if (!strcmp(job, "abort") && rank == 0) MPI_Abort(WORLD, 9);
    if (!strcmp(job, "typo")) typo();
    if (!strcmp(job, "mismatch")) mismatch();
    if (!strcmp(job, "silent")) silent_mismatch();
    if (!strcmp(job, "skip") && rank != 1) MPI_Barrier(WORLD);
    if (!strcmp(job, "crash")) crash();
    if (!strcmp(job, "writers")) writers();
    if (!strcmp(job, "idle")) ring(50, 1), idle();
    if (!strcmp(job, "halfway")) halfway();
    MPI_Finalize();
    return 0;
}
