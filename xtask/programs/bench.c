/* Usage: bench [OPERATION BYTES SECONDS]...
 *
 * For each, prints `OPERATION BYTES TIME`: the seconds that one message or one collective takes. It
 * warms up for at least half of SECONDS, and then times one batch of about SECONDS. It compiles against
 * any MPI. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD
enum { STREAM_WINDOW = 4, RATE_WINDOW = 64, QUEUE_DEPTH = 1024 };
/* A log is reused only after many large messages, however long they take. */
static const long LARGE_BYTES = 1L << 20, LARGE_WARM_UP_STEPS = 128, LARGE_WARM_UP_BYTES = 2L << 30;

static int rank, ranks, peer, bytes, doubles;
static char *sent, *received;
static MPI_Datatype every_other;

static void fail(const char *why) {
    fprintf(stderr, "bench: %s\n", why);
    MPI_Abort(WORLD, 1);
}

/* The ranks take turns, so a step is one way. */
static void take_turn(long step, int count, MPI_Datatype type, int source, int tag) {
    if (step % 2 == rank) {
        MPI_Send(sent, count, type, peer, 0, WORLD);
    } else {
        MPI_Recv(received, count, type, source, tag, WORLD, MPI_STATUS_IGNORE);
    }
}

static void pingpong(long step) { take_turn(step, bytes, MPI_BYTE, peer, 0); }
static void wildcard(long step) { take_turn(step, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG); }
static void strided(long step) { take_turn(step, 1, every_other, peer, 0); }

/* Each message is written just before it is sent, and read as soon as it has come. */
static void checked(long step) {
    long *out = (long *)sent, *in = (long *)received, words = doubles, wrong = 0;
    if (step % 2 == rank) {
        for (long i = 0; i < words; i++) out[i] = step + i;
    }
    pingpong(step);
    if (step % 2 != rank) {
        for (long i = 0; i < words; i++) wrong |= in[i] ^ (step + i);
    }
    if (wrong) fail("a message came wrong");
}

/* Rank 0 sends a window of messages, and rank 1 answers when it has them all. */
static void window(int width) {
    MPI_Request requests[RATE_WINDOW];
    for (long i = 0; i < width; i++) {
        if (rank == 0) MPI_Isend(sent, bytes, MPI_BYTE, peer, 0, WORLD, &requests[i]);
        if (rank == 1) MPI_Irecv(received + i * bytes, bytes, MPI_BYTE, peer, 0, WORLD, &requests[i]);
    }
    MPI_Waitall(width, requests, MPI_STATUSES_IGNORE);
    take_turn(1, 0, MPI_BYTE, peer, 0);
}

static void stream(long step) { window(STREAM_WINDOW); }
static void rate(long step) { window(RATE_WINDOW); }

static void halo(long step) {
    int sides[2] = {(rank + ranks - 1) % ranks, (rank + 1) % ranks};
    MPI_Request requests[4];
    for (long i = 0; i < 2; i++) {
        MPI_Irecv(received + i * bytes, bytes, MPI_BYTE, sides[i], i, WORLD, &requests[i]);
    }
    for (long i = 0; i < 2; i++) {
        MPI_Isend(sent + i * bytes, bytes, MPI_BYTE, sides[i], 1 - i, WORLD, &requests[2 + i]);
    }
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void sendrecv(long step) {
    MPI_Sendrecv(sent, bytes, MPI_BYTE, peer, 0, received, bytes, MPI_BYTE, peer, 0, WORLD,
                 MPI_STATUS_IGNORE);
}

/* The receiver asks for the last message first. */
static void unexpected(long step) {
    static MPI_Request requests[QUEUE_DEPTH];
    if (step % 2 == rank) {
        for (int tag = 0; tag < QUEUE_DEPTH; tag++) {
            MPI_Isend(sent, bytes, MPI_BYTE, peer, tag, WORLD, &requests[tag]);
        }
        MPI_Waitall(QUEUE_DEPTH, requests, MPI_STATUSES_IGNORE);
    } else {
        for (int tag = QUEUE_DEPTH - 1; tag >= 0; tag--) {
            MPI_Recv(received, bytes, MPI_BYTE, peer, tag, WORLD, MPI_STATUS_IGNORE);
        }
    }
}

/* BYTES is what one rank gives or gets from another. The root goes round. */
#define BLOCKS sent, bytes, MPI_BYTE, received, bytes, MPI_BYTE
#define SUMS sent, received, doubles, MPI_DOUBLE, MPI_SUM
static void barrier(long step) { MPI_Barrier(WORLD); }
static void bcast(long step) { MPI_Bcast(received, bytes, MPI_BYTE, step % ranks, WORLD); }
static void gather(long step) { MPI_Gather(BLOCKS, step % ranks, WORLD); }
static void scatter(long step) { MPI_Scatter(BLOCKS, step % ranks, WORLD); }
static void allgather(long step) { MPI_Allgather(BLOCKS, WORLD); }
static void alltoall(long step) { MPI_Alltoall(BLOCKS, WORLD); }
static void reduce(long step) { MPI_Reduce(SUMS, step % ranks, WORLD); }
static void allreduce(long step) { MPI_Allreduce(SUMS, WORLD); }
static void reduce_scatter(long step) { MPI_Reduce_scatter_block(SUMS, WORLD); }
static void scan(long step) { MPI_Scan(SUMS, WORLD); }

static void read_clock(long step) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
}

static void wtime(long step) { MPI_Wtime(); }

enum { ONE_PER_RANK = 0 };

static const struct operation {
    const char *name;
    void (*step)(long);
    /* How many times BYTES each buffer holds, and how many of what is timed make a step. */
    int blocks, messages;
} operations[] = {
    {"pingpong", pingpong, 1, 1},
    {"wildcard", wildcard, 1, 1},
    {"strided", strided, 2, 1},
    {"checked", checked, 1, 1},
    {"stream", stream, STREAM_WINDOW, STREAM_WINDOW},
    {"rate", rate, RATE_WINDOW, RATE_WINDOW},
    {"halo", halo, 2, 1},
    {"sendrecv", sendrecv, 1, 1},
    {"unexpected", unexpected, 1, QUEUE_DEPTH},
    {"barrier", barrier, 1, 1},
    {"bcast", bcast, 1, 1},
    {"gather", gather, ONE_PER_RANK, 1},
    {"scatter", scatter, ONE_PER_RANK, 1},
    {"allgather", allgather, ONE_PER_RANK, 1},
    {"alltoall", alltoall, ONE_PER_RANK, 1},
    {"reduce", reduce, 1, 1},
    {"allreduce", allreduce, 1, 1},
    {"reduce_scatter", reduce_scatter, ONE_PER_RANK, 1},
    {"scan", scan, 1, 1},
    {"clock_gettime", read_clock, 1, 1},
    {"MPI_Wtime", wtime, 1, 1},
    {NULL},
};

/* The seconds that the slowest rank takes for `count` steps. The last batch has lined the ranks up. */
static double batch(const struct operation *operation, long count) {
    double seconds = -MPI_Wtime(), slowest;
    for (long step = 0; step < count; step++) operation->step(step);
    seconds += MPI_Wtime();
    MPI_Allreduce(&seconds, &slowest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return slowest;
}

static double measure(const struct operation *operation, double seconds) {
    long count = 1;
    double took = batch(operation, 0);
    long least = bytes < LARGE_BYTES ? 0 : LARGE_WARM_UP_BYTES / bytes;
    if (least > LARGE_WARM_UP_STEPS) least = LARGE_WARM_UP_STEPS;
    for (double spent = 0; spent < seconds / 2 || count < least; spent += took) {
        took = batch(operation, count *= 2);
    }
    count = 2 * (long)(count * seconds / took / 2 + 1);
    return batch(operation, count) / count / operation->messages;
}

/* Whether one more strided message brings the doubles that it should, and no others. */
static void check_strided(void) {
    double *out = (double *)sent, *in = (double *)received;
    for (long i = 0; i < 2 * doubles; i++) out[i] = i, in[i] = -1;
    strided(0);
    for (long i = 0; rank == 1 && i < 2 * doubles; i++) {
        if (in[i] != (i % 2 ? -1 : i)) fail("a strided message came wrong");
    }
}

/* Bytes of 0x3f make ordinary doubles. */
static char *buffer(size_t size) { return memset(malloc(size + 1), 0x3f, size); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    peer = rank ^ 1;
    for (char **words = argv + 1; words + 2 < argv + argc; words += 3) {
        const struct operation *operation = operations;
        while (operation->name && strcmp(operation->name, words[0]) != 0) operation++;
        if (!operation->name) fail("no such operation");
        bytes = atoi(words[1]);
        doubles = bytes / sizeof(double);
        size_t size = (size_t)bytes * (operation->blocks == ONE_PER_RANK ? ranks : operation->blocks);
        sent = buffer(size);
        received = buffer(size);
        MPI_Type_vector(doubles, 1, 2, MPI_DOUBLE, &every_other);
        MPI_Type_commit(&every_other);

        double time = measure(operation, atof(words[2]));
        if (operation->step == strided) check_strided();
        if (rank == 0) printf("%s %d %.6e\n", operation->name, bytes, time);
        fflush(stdout);
        MPI_Type_free(&every_other);
        free(sent);
        free(received);
    }
    MPI_Finalize();
    return 0;
}
