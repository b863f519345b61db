/* channels OPERATION BYTES SECONDS: prints the microseconds that one message or broadcast takes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <undying.h>

enum { EACH = 2000, BATCH = 256 };

static int rank, size, bytes;
static char *buffer;
static undying_engine engine;
static undying_brackets brackets;
static undying_stream stream;
static long sum;

static void require(int holds) {
    if (!holds) MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Each of these returns how many things it did. In the first three, every rank sends EACH messages to every other. */

/* Plain sends at their best: the receiver knows what to expect from whom. */
static int plain(void) {
    for (int i = 0; i < EACH; i++)
        for (int turn = 1; turn < size; turn++) MPI_Send(buffer, bytes, MPI_BYTE, (rank + turn) % size, 0, MPI_COMM_WORLD);
    for (int turn = 1; turn < size; turn++)
        for (int i = 0; i < EACH; i++, sum += *buffer)
            MPI_Recv(buffer, bytes, MPI_BYTE, (rank + size - turn) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return EACH * (size - 1);
}

static int bracketed(void) {
    undying_message messages[BATCH];
    uint64_t iteration;
    int seen = 0;
    undying_brackets_begin(brackets, &iteration);
    for (int i = 0; i < EACH; i++)
        for (int turn = 1; turn < size; turn++) undying_brackets_send(brackets, iteration, (rank + turn) % size, buffer, bytes);
    undying_brackets_end(brackets, iteration);
    for (int count; (count = undying_brackets_read(brackets, iteration, messages, BATCH)) > 0; seen += count)
        for (int i = 0; i < count; i++) sum += *(const char *)messages[i].data;
    require(seen == EACH * (size - 1));
    return seen;
}

static int streamed(void) {
    undying_message message;
    for (int i = 0; i < EACH; i++)
        for (int turn = 1; turn < size; turn++) undying_stream_send(stream, (rank + turn) % size, buffer, bytes);
    undying_stream_flush(stream);
    for (int i = 0; i < EACH * (size - 1); i++, sum += *(const char *)message.data)
        require(undying_stream_receive(stream, 1, &message) == 1);
    return EACH * (size - 1);
}

/* The ranks broadcast in turn, each once it has heard the one before. */
static int rooted(void) {
    for (int root = 0; root < size; root++) MPI_Bcast(buffer, bytes, MPI_BYTE, root, MPI_COMM_WORLD);
    return size;
}

static int rootless(void) {
    undying_message message;
    for (int root = 0; root < size; root++)
        if (root == rank) require(undying_engine_broadcast(engine, buffer, bytes) == 0);
        else require(undying_engine_receive(engine, 1, &message) == 1 && message.bytes == (size_t)bytes);
    return size;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    bytes = atoi(argv[2]);
    buffer = memset(malloc(bytes), 1, bytes);
    int (*operation)(void) = !strcmp(argv[1], "plain") ? plain : rooted;
    if (!strcmp(argv[1], "brackets")) operation = bracketed, undying_brackets_create(MPI_COMM_WORLD, 0, &brackets);
    if (!strcmp(argv[1], "stream")) operation = streamed, undying_stream_create(MPI_COMM_WORLD, 0, &stream);
    if (!strcmp(argv[1], "rootless")) operation = rootless, undying_engine_create(MPI_COMM_WORLD, 0, NULL, &engine);

    /* The first round opens the connections, and the shorter ones after it are the warm-up. */
    operation();
    MPI_Barrier(MPI_COMM_WORLD);
    double elapsed = 0;
    long done = 0;
    for (long repeats = 1; elapsed < atof(argv[3]); repeats *= 2) {
        const double began = MPI_Wtime();
        done = 0;
        for (long i = 0; i < repeats; i++) done += operation();
        elapsed = MPI_Wtime() - began;
        MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    if (rank == 0) printf("%.6f\n", 1e6 * elapsed / done);
    MPI_Finalize();
}
