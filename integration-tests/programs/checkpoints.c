/* A program that saves its own state. Usage: checkpoints STEPS [WORDS]
 *
 * Its set-up communicates and reads a file and standard input. Each rank checkpoints at a pace of
 * its own, always with a message in transit. Output and files do not depend on timing, and random
 * numbers are checked for agreement at the end.
 *
 * STOP_AT=STEP   every rank waits there for ever
 * THREADED=1     a second thread rules out snapshots
 * FICKLE_AT=STEP rank 1 sends the time stamp counter there, which no replay can repeat */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <undying.h>
#include <unistd.h>
#include <x86intrin.h>

enum { RING, GATHER, FICKLE };

static long setting(const char *name) { return getenv(name) ? atol(getenv(name)) : -1; }

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "failed: %s\n", what);
    MPI_Abort(MPI_COMM_WORLD, 9);
}

static uint64_t mix(uint64_t a, uint64_t b) { return (a ^ b >> 7) * 0x9e3779b97f4a7c15u + b; }

static uint64_t read_seed(void) {
    unsigned long from_file, from_stdin;
    FILE *input = fopen("seed", "r");
    require(input && fscanf(input, "%lu", &from_file) == 1, "the file holds a seed");
    fclose(input);
    require(scanf("%lu", &from_stdin) == 1, "standard input holds a seed");
    return mix(from_file, from_stdin);
}

/* Rank 0 takes the others' values in whatever order they come. */
static uint64_t sum_from_any(MPI_Comm comm, int rank, int size, uint64_t own) {
    if (rank != 0) MPI_Send(&own, 1, MPI_UINT64_T, 0, GATHER, comm);
    for (int other = 1; rank == 0 && other < size; other++) {
        uint64_t theirs;
        int arrived = 0;
        while (!arrived) MPI_Iprobe(MPI_ANY_SOURCE, GATHER, comm, &arrived, MPI_STATUS_IGNORE);
        MPI_Recv(&theirs, 1, MPI_UINT64_T, MPI_ANY_SOURCE, GATHER, comm, MPI_STATUS_IGNORE);
        own += theirs;
    }
    MPI_Bcast(&own, 1, MPI_UINT64_T, 0, comm);
    return own;
}

/* Both advance counters that every member of `comm` must agree on. */
static uint64_t sum_on_a_copy(MPI_Comm comm, uint64_t own) {
    MPI_Comm copy;
    MPI_Request request;
    MPI_Comm_dup(comm, &copy);
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_UINT64_T, MPI_BXOR, copy);
    MPI_Comm_free(&copy);
    MPI_Iallreduce(MPI_IN_PLACE, &own, 1, MPI_UINT64_T, MPI_SUM, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return own;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const long steps = atol(argv[1]), words = argc > 2 ? atol(argv[2]) : 3000;
    const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    pthread_t thread;
    if (setting("THREADED") > 0) pthread_create(&thread, NULL, idle, NULL);

    uint64_t seed = rank == 0 ? read_seed() : 0;
    MPI_Bcast(&seed, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    MPI_Comm parity;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &parity);
    char name[32];
    snprintf(name, sizeof name, "history.%d", rank);
    FILE *history = fopen(name, "w");
    fprintf(history, "seed %lx\n", seed);
    printf("rank %d is set up\n", rank);

    struct { long step; uint64_t luck; } state = {0, 0};
    uint64_t *field = malloc(words * sizeof *field), *incoming = malloc(words * sizeof *field);
    undying_protect("state", &state, sizeof state);
    undying_protect("field", field, words * sizeof *field);
    const int restored = undying_restore();
    require(restored >= 0, "undying_restore");
    if (restored) {
        fprintf(stderr, "rank %d was restored at step %ld\n", rank, state.step);
    } else {
        for (long i = 0; i < words; i++) field[i] = mix(seed, rank * words + i);
        MPI_Send(field, words, MPI_UINT64_T, next, RING, MPI_COMM_WORLD);
    }
    const double began = MPI_Wtime();

    while (state.step < steps) {
        if (state.step == setting("STOP_AT")) {
            fprintf(stderr, "rank %d waits\n", rank);
            idle(NULL);
        }
        MPI_Recv(incoming, words, MPI_UINT64_T, previous, RING, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        const uint64_t total = sum_from_any(MPI_COMM_WORLD, rank, size, field[0]);
        const uint64_t half = sum_on_a_copy(parity, field[1]);
        for (long i = 0; i < words; i++) field[i] = mix(field[i] + total, incoming[i] + half);
        MPI_Send(field, words, MPI_UINT64_T, next, RING, MPI_COMM_WORLD);

        uint64_t luck = 0;
        if (rank == 0) require(getrandom(&luck, sizeof luck, 0) == sizeof luck, "getrandom");
        if (rank == 1 && state.step == setting("FICKLE_AT")) luck = __rdtsc();
        MPI_Allreduce(MPI_IN_PLACE, &luck, 1, MPI_UINT64_T, MPI_BXOR, MPI_COMM_WORLD);
        state.luck = mix(state.luck, luck);

        state.step++;
        printf("rank %d step %ld: %016lx\n", rank, state.step, field[0]);
        fprintf(history, "%ld %016lx\n", state.step, field[words - 1]);
        if (state.step % 3 == 0) fflush(history);
        snprintf(name, sizeof name, "latest.%d", rank);
        FILE *latest = fopen(name, "w");
        fprintf(latest, "%ld %016lx\n", state.step, field[2]);
        fclose(latest);
        if (state.step % (10 + rank) == 0) undying_checkpoint();
    }
    MPI_Recv(incoming, words, MPI_UINT64_T, previous, RING, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    uint64_t first = state.luck;
    MPI_Bcast(&first, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    require(first == state.luck, "all ranks saw the same random numbers");
    require(MPI_Wtime() >= began, "time runs forwards");
    fclose(history);
    printf("rank %d is done\n", rank);
    MPI_Finalize();
    return 0;
}
