/* Usage: strategies check OP=NAME...   each strategy, against a serial reference
 *        strategies once BYTES OP=NAME...   one call of each, with that much in a vector or block
 *        strategies sections
 *        strategies misuse */
#include <stdint.h>
#include <undying.h>

#include "check.h"

enum { MEGABYTE_WORDS = (1 << 17) + 3, GAP = 0x5a };
typedef uint64_t word;

static word *input, *output;
/* One word, and one word followed by a gap of another. */
static MPI_Datatype spaced;
static MPI_Op compose;

static word value(int source, int block, int index) {
    return (source * 1000003ull + block * 7919ull + index + 1) * 0x9e3779b97f4a7c15ull;
}

/* A word is the map x -> high * x + low. Composing them associates, and does not commute. */
static word composed(word first, word second) {
    uint32_t scale = (second >> 32) | 1;
    return (word)(scale * (uint32_t)((first >> 32) | 1)) << 32 | (uint32_t)(scale * (uint32_t)first + second);
}

static void compose_all(void *left, void *right, int *count, MPI_Datatype *type) {
    int stride = *type == spaced ? 2 : 1;
    word *a = left, *b = right;
    for (int i = 0; i < *count * stride; i += stride) b[i] = composed(a[i], b[i]);
}

struct form {
    int count, stride, in_place, nonblocking, ordered;
};

static MPI_Datatype type_of(int stride) { return stride == 2 ? spaced : MPI_UINT64_T; }

/* Calls the blocking function, or the other one and waits. */
#define CALL(form, blocking, nonblocking_, ...)           \
    do {                                                  \
        MPI_Request request = MPI_REQUEST_NULL;           \
        if ((form).nonblocking) nonblocking_(__VA_ARGS__, &request); \
        else blocking(__VA_ARGS__);                       \
        MPI_Wait(&request, MPI_STATUS_IGNORE);            \
    } while (0)

static void fill(word *at, int count, int stride, int block) {
    for (int i = 0; i < count; i++) at[i * stride] = value(rank, block, i);
}

static void blank(int words) {
    for (int i = 0; i <= words; i++) output[i] = GAP;
}

static void expect(const word *at, int count, int stride, int source, int block) {
    for (int i = 0; i < count; i++) {
        CHECK(at[i * stride] == value(source, block, i) && (stride == 1 || at[2 * i + 1] == GAP));
    }
}

static void reduction(MPI_Comm comm, struct form form, int root) {
    int in_place = form.in_place && (root < 0 || root == rank);
    blank(form.count * form.stride);
    fill(in_place ? output : input, form.count, form.stride, 0);
    void *from = in_place ? MPI_IN_PLACE : input;
    MPI_Op op = form.ordered ? compose : MPI_SUM;
    MPI_Datatype type = type_of(form.stride);
    if (root < 0) CALL(form, MPI_Allreduce, MPI_Iallreduce, from, output, form.count, type, op, comm);
    else CALL(form, MPI_Reduce, MPI_Ireduce, from, output, form.count, type, op, root, comm);
    for (int i = 0; i < form.count && (root < 0 || root == rank); i++) {
        word wanted = value(0, 0, i);
        for (int source = 1; source < size; source++) {
            word next = value(source, 0, i);
            wanted = form.ordered ? composed(wanted, next) : wanted + next;
        }
        CHECK(output[i * form.stride] == wanted && (form.stride == 1 || output[2 * i + 1] == GAP));
    }
    CHECK(output[form.count * form.stride] == GAP);
}

static void allreduce(MPI_Comm comm, struct form form) { reduction(comm, form, -1); }
static void reduce(MPI_Comm comm, struct form form) { reduction(comm, form, form.count % size); }

/* Only every other rank uses the derived datatype. */
static void bcast(MPI_Comm comm, struct form form) {
    int root = (form.count + form.in_place) % size, stride = rank % 2 ? 1 : form.stride;
    blank(form.count * stride);
    if (rank == root) fill(output, form.count, stride, 0);
    CALL(form, MPI_Bcast, MPI_Ibcast, output, form.count, type_of(stride), root, comm);
    expect(output, form.count, stride, root, 0);
    CHECK(output[form.count * stride] == GAP);
}

/* The largest count is for all blocks together. */
static int block_count(struct form form) { return form.count < MEGABYTE_WORDS ? form.count : form.count / size; }

static void allgather(MPI_Comm comm, struct form form) {
    int count = block_count(form), span = count * form.stride;
    blank(size * span);
    if (form.in_place) fill(output + rank * span, count, form.stride, 0);
    else fill(input, count, 1, 0);
    CALL(form, MPI_Allgather, MPI_Iallgather, form.in_place ? MPI_IN_PLACE : input, count, MPI_UINT64_T,
         output, count, type_of(form.stride), comm);
    for (int source = 0; source < size; source++) expect(output + source * span, count, form.stride, source, 0);
    CHECK(output[size * span] == GAP);
}

/* The `ordered` form is MPI_Alltoallv, with empty, small and large blocks side by side. */
static void alltoall(MPI_Comm comm, struct form form) {
    int count = block_count(form), span = count * form.stride, counts[MAX_RANKS], starts[MAX_RANKS];
    MPI_Datatype type = type_of(form.stride);
    blank(size * span);
    for (int peer = 0; peer < size; peer++) {
        int uneven[] = {count, 0, count < 5 ? count : 5};
        counts[peer] = uneven[form.ordered ? (rank + peer) % 3 : 0];
        starts[peer] = peer * count;
        fill((form.in_place ? output : input) + peer * span, counts[peer], form.stride, peer);
    }
    void *from = form.in_place ? MPI_IN_PLACE : input;
    if (form.ordered) CALL(form, MPI_Alltoallv, MPI_Ialltoallv, from, counts, starts, type, output, counts, starts, type, comm);
    else CALL(form, MPI_Alltoall, MPI_Ialltoall, from, count, type, output, count, type, comm);
    for (int source = 0; source < size; source++) {
        expect(output + source * span, counts[source], form.stride, source, rank);
        CHECK(counts[source] == count || output[source * span + counts[source] * form.stride] == GAP);
    }
    CHECK(output[size * span] == GAP);
}

static void barrier(MPI_Comm comm, struct form form) { CALL(form, MPI_Barrier, MPI_Ibarrier, comm); }

static const struct {
    const char *name;
    void (*run)(MPI_Comm, struct form);
} OPERATIONS[] = {{"allreduce", allreduce}, {"reduce", reduce},     {"bcast", bcast},
                  {"allgather", allgather}, {"alltoall", alltoall}, {"barrier", barrier}};

static MPI_Info naming(const char *operation, const char *strategy) {
    char key[64];
    MPI_Info info;
    snprintf(key, sizeof key, "undying_strategy_%s", operation);
    MPI_Info_create(&info);
    MPI_Info_set(info, key, strategy);
    return info;
}

/* `bytes` is negative for every form. */
static void try_strategy(char *choice, int bytes) {
    char *strategy = strchr(choice, '=');
    if (strategy) *strategy++ = 0;
    int operation = 0;
    while (strcmp(OPERATIONS[operation].name, choice) != 0) operation++;
    MPI_Comm comm;
    MPI_Comm_dup_with_info(WORLD, strategy ? naming(choice, strategy) : MPI_INFO_NULL, &comm);
    void (*run)(MPI_Comm, struct form) = OPERATIONS[operation].run;
    if (bytes >= 0) run(comm, (struct form){.count = bytes / sizeof(word), .stride = 1});
    for (int bits = 0; bits < 16 && bytes < 0; bits++) {
        /* Every form has an odd count, and the three other counts take turns. */
        int turns[] = {0, 1, 2051}, counts[] = {37, bits % 13 == 0 ? MEGABYTE_WORDS : turns[bits % 3]};
        for (int index = 0; index < LENGTH(counts); index++) {
            run(comm, (struct form){counts[index], 1 + bits % 2, bits / 2 % 2, bits / 4 % 2, bits / 8});
        }
    }
    MPI_Comm_free(&comm);
}

/* Overlapping subsets, which their members make at different times and in different orders. */
static void sections(void) {
    MPI_Comm made[MAX_RANKS];
    for (int turn = 0; turn < size; turn++) {
        int first = (rank + turn) % size, members[] = {(first + 2) % size, first, (first + 1) % size};
        MPI_Info info = first % 2 ? naming("bcast", "pipelined") : MPI_INFO_NULL;
        undying_section(WORLD, 3, members, 7, info, &made[first]);
        CHECK((made[first] == MPI_COMM_NULL) == ((rank + size - first) % size > 2));
    }
    for (int first = 0; first < size; first++) {
        if (made[first] == MPI_COMM_NULL) continue;
        int sum = -1;
        fill(output, MEGABYTE_WORDS, 1, first);
        MPI_Bcast(output, MEGABYTE_WORDS, MPI_UINT64_T, 1, made[first]);
        expect(output, MEGABYTE_WORDS, 1, first, first);
        MPI_Reduce(&rank, &sum, 1, MPI_INT, MPI_SUM, 1, made[first]);
        CHECK(sum == (rank == first ? first + (first + 1) % size + (first + 2) % size : -1));
        MPI_Comm_free(&made[first]);
    }
    /* A multicast keeps its place among ordinary sends, and may go to its sender too. */
    int odd[MAX_RANKS], count = 0;
    for (int peer = 1; peer < size; peer += 2) odd[count++] = peer;
    for (int step = 0; step < 3 && rank == 1; step++) {
        fill(input, MEGABYTE_WORDS, 2, step);
        undying_multicast(input, step == 1 ? 3 : MEGABYTE_WORDS, spaced, count, odd, 5, WORLD);
        for (int index = 0; index < count; index++) MPI_Send(&step, 1, MPI_INT, odd[index], 5, WORLD);
    }
    for (int step = 0, found; step < 3 && rank % 2; step++) {
        MPI_Recv(output, MEGABYTE_WORDS, MPI_UINT64_T, MPI_ANY_SOURCE, 5, WORLD, MPI_STATUS_IGNORE);
        expect(output, step == 1 ? 3 : MEGABYTE_WORDS, 1, 1, step);
        MPI_Recv(&found, 1, MPI_INT, 1, 5, WORLD, MPI_STATUS_IGNORE);
        CHECK(found == step);
    }
}

static void misuse(void) {
    int twice[] = {1, 1}, outside[] = {size}, found;
    char name[32];
    MPI_Comm section;
    MPI_Info info;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(undying_section(WORLD, 2, twice, 0, MPI_INFO_NULL, &section)) == MPI_ERR_RANK);
    CHECK(class_of(undying_section(WORLD, 1, outside, 0, MPI_INFO_NULL, &section)) == MPI_ERR_RANK);
    CHECK(class_of(undying_section(WORLD, 1, NULL, 0, MPI_INFO_NULL, &section)) == MPI_ERR_ARG);
    CHECK(class_of(undying_multicast(input, 1, MPI_INT, 2, twice, 0, WORLD)) == MPI_ERR_RANK);
    CHECK(class_of(undying_multicast(input, 1, MPI_INT, -1, twice, 0, WORLD)) == MPI_ERR_ARG);
    CHECK(undying_multicast(input, 1, MPI_INT, 0, NULL, 0, WORLD) == MPI_SUCCESS);
    CHECK(class_of(MPI_Comm_set_info(WORLD, naming("bcast", "ring"))) == MPI_ERR_INFO_VALUE);
    CHECK(MPI_Comm_set_info(WORLD, naming("allreduce", "ring")) == MPI_SUCCESS);
    MPI_Comm_get_info(WORLD, &info);
    MPI_Info_get(info, "undying_strategy_allreduce", sizeof name - 1, name, &found);
    CHECK(found && strcmp(name, "ring") == 0);
}

int main(int argc, char **argv) {
    begin();
    input = calloc(2 * MEGABYTE_WORDS + 1, sizeof(word));
    output = calloc(2 * MEGABYTE_WORDS + 1, sizeof(word));
    MPI_Type_create_resized(MPI_UINT64_T, 0, 2 * sizeof(word), &spaced);
    MPI_Type_commit(&spaced);
    MPI_Op_create(compose_all, 0, &compose);
    int is_once = strcmp(argv[1], "once") == 0;
    if (strcmp(argv[1], "sections") == 0) sections();
    if (strcmp(argv[1], "misuse") == 0) misuse();
    for (int next = 2 + is_once; next < argc; next++) try_strategy(argv[next], is_once ? atoi(argv[2]) : -1);
    MPI_Finalize();
    if (rank == 0) puts("ok");
    return 0;
}
