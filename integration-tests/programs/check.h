/* What the programs that check the standard's behaviour share. Each also passes on MPICH. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANKS = 16 };
#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static int rank, size, next, previous;

#define CHECK(condition)                                                                         \
    do {                                                                                         \
        if (!(condition)) {                                                                      \
            fprintf(stderr, "%s:%d: rank %d: %s is false\n", __FILE__, __LINE__, rank, #condition); \
            MPI_Abort(WORLD, 1);                                                                 \
        }                                                                                        \
    } while (0)

static inline int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

static inline void begin(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(size <= MAX_RANKS && provided == MPI_THREAD_MULTIPLE);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
}

/* The barriers keep one part's wildcards away from the next part's messages. */
static inline int run_parts(void (*parts[])(void), int count) {
    begin();
    for (int part = 0; part < count; part++) {
        parts[part]();
        MPI_Barrier(WORLD);
    }
    MPI_Finalize();
    if (rank == 0) puts("ok");
    return 0;
}

#define MAIN(...)                                \
    int main(void) {                             \
        void (*parts[])(void) = {__VA_ARGS__};   \
        return run_parts(parts, LENGTH(parts));  \
    }
