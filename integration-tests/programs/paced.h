/* What the programs that test replay share. They work in rounds, and rank 0 takes one byte of input
 * for each, so the test decides how far the job may get. The end of the input ends the job. */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "%s:%d: failed: %s (%m)\n", __FILE__, __LINE__, #condition); \
            exit(3);                                                                      \
        }                                                                                 \
    } while (0)

static int rank, size, round_number;
/* Everything that a rank learns is mixed into this, and shows in its later output. */
static uint64_t state;

static inline uint64_t mixed(uint64_t hash, const void *data, size_t length) {
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3u;
    return hash;
}

static inline void absorb(const void *data, size_t length) { state = mixed(state, data, length); }

static inline void join(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    state = rank + 1;
}

static inline int next_round(void) {
    printf("rank %d round %d state %016" PRIx64 "\n", rank, round_number++, state);
    fflush(stdout);
    int more = rank == 0 && getchar() != EOF;
    MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return more;
}

/* "STEM.RANK". Four results can be in use at once. */
static inline const char *of_rank(const char *stem, int owner) {
    static char names[4][64];
    static int turn;
    char *name = names[turn++ % 4];
    snprintf(name, sizeof *names, "%s.%d", stem, owner);
    return name;
}

static inline const char *own(const char *stem) { return of_rank(stem, rank); }

static inline void absorb_stream(FILE *file) {
    char buffer[1000];
    CHECK(file);
    for (size_t count; (count = fread(buffer, 1, sizeof buffer, file));) absorb(buffer, count);
}

static inline void absorb_file(const char *name) {
    FILE *file = fopen(name, "r");
    absorb_stream(file);
    fclose(file);
}

static inline void emit(FILE *file, int lines) {
    CHECK(file);
    for (int i = 0; i < lines; i++) fprintf(file, "%d %d %" PRIx64 "\n", round_number, i, state);
}

static inline void emit_file(const char *name, const char *mode, int lines) {
    FILE *file = fopen(name, mode);
    emit(file, lines);
    CHECK(fclose(file) == 0);
}
