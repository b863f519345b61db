/* Usage: strategies OPERATION BYTES SECONDS ROUNDS STRATEGY...
 *
 * Prints a line for each strategy, with the microseconds of one call in each round. They take turns,
 * so that drift hits them alike. BYTES is the size of a vector or block. It compiles against any MPI;
 * the others ignore the strategy. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CALLS_PER_ROOT = 8, MOST_STRATEGIES = 16, MOST_ROUNDS = 99 };
#define D MPI_DOUBLE

static int rank, size, n;
static double *in, *out;

static void allreduce(MPI_Comm comm, int root) { MPI_Allreduce(in, out, n, D, MPI_SUM, comm); }
static void bcast(MPI_Comm comm, int root) { MPI_Bcast(out, n, D, root, comm); }
static void alltoall(MPI_Comm comm, int root) { MPI_Alltoall(in, n, D, out, n, D, comm); }
static void allgather(MPI_Comm comm, int root) { MPI_Allgather(in, n, D, out, n, D, comm); }
static void reduce(MPI_Comm comm, int root) { MPI_Reduce(in, out, n, D, MPI_SUM, root, comm); }
static void barrier(MPI_Comm comm, int root) { MPI_Barrier(comm); }
static void gather(MPI_Comm comm, int root) { MPI_Gather(in, n, D, out, n, D, root, comm); }
static void scatter(MPI_Comm comm, int root) { MPI_Scatter(in, n, D, out, n, D, root, comm); }
static void scan(MPI_Comm comm, int root) { MPI_Scan(in, out, n, D, MPI_SUM, comm); }
static void reduce_scatter(MPI_Comm comm, int root) { MPI_Reduce_scatter_block(in, out, n, D, MPI_SUM, comm); }

#define NAMED(function, blocks) {#function, function, blocks}
static const struct {
    const char *name;
    void (*call)(MPI_Comm, int);
    int has_blocks;
} OPERATIONS[] = {NAMED(allreduce, 0), NAMED(bcast, 0),   NAMED(alltoall, 1), NAMED(allgather, 1),
                  NAMED(reduce, 0),    NAMED(barrier, 0), NAMED(gather, 1),   NAMED(scatter, 1),
                  NAMED(scan, 0),      NAMED(reduce_scatter, 1)};

static double seconds_for(void (*call)(MPI_Comm, int), MPI_Comm comm, long calls) {
    static long turn;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long done = 0; done < calls; done++) call(comm, turn++ / CALLS_PER_ROOT % size);
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = MPI_Wtime() - start;
    MPI_Bcast(&seconds, 1, D, 0, MPI_COMM_WORLD);
    return seconds;
}

/* Until a log has been trimmed once, it takes fresh pages, which cost more than any strategy. */
static void warm_up(void) {
    enum { BLOCK = 32 << 10 };
    const long each_rank = (4L << 30) / size;
    char *blocks = calloc(2 * size, BLOCK);
    for (long sent = 0; sent < each_rank; sent += (long)size * BLOCK) {
        MPI_Alltoall(blocks, BLOCK, MPI_BYTE, blocks + size * BLOCK, BLOCK, MPI_BYTE, MPI_COMM_WORLD);
    }
    free(blocks);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int chosen = 0, rounds = atoi(argv[4]), strategies = argc - 5;
    if (rounds > MOST_ROUNDS || strategies > MOST_STRATEGIES) MPI_Abort(MPI_COMM_WORLD, 2);
    while (strcmp(OPERATIONS[chosen].name, argv[1]) != 0) chosen++;
    void (*call)(MPI_Comm, int) = OPERATIONS[chosen].call;
    n = atol(argv[2]) / sizeof(double);
    size_t values = (size_t)n * (OPERATIONS[chosen].has_blocks ? size : 1) + 1;
    in = malloc(values * sizeof *in);
    out = malloc(values * sizeof *out);
    for (size_t i = 0; i < values; i++) in[i] = out[i] = rank + i;
    if (n > 8) warm_up();

    MPI_Comm comms[MOST_STRATEGIES];
    long calls[MOST_STRATEGIES];
    static double times[MOST_STRATEGIES][MOST_ROUNDS];
    for (int s = 0; s < strategies; s++) {
        char key[64];
        MPI_Info info;
        snprintf(key, sizeof key, "undying_strategy_%s", argv[1]);
        MPI_Info_create(&info);
        MPI_Info_set(info, key, argv[5 + s]);
        MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &comms[s]);
        for (calls[s] = 1; seconds_for(call, comms[s], calls[s]) < atof(argv[3]);) calls[s] *= 2;
    }
    for (int turn = 0; turn < rounds * strategies; turn++) {
        int round = turn / strategies, s = (turn + round) % strategies;
        times[s][round] = 1e6 * seconds_for(call, comms[s], calls[s]) / calls[s];
    }
    for (int s = 0; s < strategies && rank == 0; s++) {
        printf("%s", argv[5 + s]);
        for (int round = 0; round < rounds; round++) printf(" %.4f", times[s][round]);
        printf("\n");
    }
    MPI_Finalize();
    return 0;
}
