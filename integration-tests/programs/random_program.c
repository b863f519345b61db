/* Runs the MPI program that a seed stands for: random collectives and exchanges, in random forms, of
 * random datatypes, on random communicators. It prints a digest of everything that each rank saw,
 * gaps in its buffers included, which any correct MPI must reproduce.
 *
 *     random_program SEED STEPS
 */
#include "check.h"
#include <stdint.h>

enum { COMMS = 6, TYPES = 12, MAX_EXTENT = 512, MAX_COUNT = 3, INTS = MAX_RANKS * (MAX_COUNT + 1) * MAX_EXTENT };

static uint64_t shared_seed, digest;
static MPI_Comm comms[COMMS];
/* Every type is made of ints, has no overlap, and lies between 0 and its extent. */
static MPI_Datatype types[TYPES];
static int in[INTS], out[INTS];

static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15u + 1;
    return bits ^ bits >> 29;
}

/* Every rank draws the same sequence, so nothing is drawn where only some ranks go. */
static int draw(int limit) { return (shared_seed = mix(shared_seed)) % limit; }

static void see(int64_t value) { digest = mix(digest ^ value); }

static int ints_in(MPI_Datatype type) {
    int bytes;
    MPI_Type_size(type, &bytes);
    return bytes / sizeof(int);
}

static int extent_of(MPI_Datatype type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    return extent / sizeof(int);
}

static void replace_type(void) {
    MPI_Datatype old = types[draw(TYPES)], other = types[draw(TYPES)], made;
    int slot = 1 + draw(TYPES - 1), a = 1 + draw(3), b = 1 + draw(3), gap = draw(3);
    int order = draw(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, lengths[2] = {a, b}, places[2] = {b + gap, 0};
    int sizes[2] = {a + 1, b + gap}, starts[2] = {1, gap}, grid[2] = {2, 1};
    int kinds[2] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK}, blocks[2] = {1, MPI_DISTRIBUTE_DFLT_DARG};
    MPI_Aint stride = (b * extent_of(old) + gap) * sizeof(int), offsets[2] = {0, (a * extent_of(old) + gap) * sizeof(int)};
    MPI_Datatype members[2] = {old, other}, loose;
    switch (draw(8)) {
    case 0: MPI_Type_contiguous(a, old, &made); break;
    case 1: MPI_Type_vector(a, b, b + gap, old, &made); break;
    case 2: MPI_Type_create_hvector(a, b, stride, old, &made); break;
    case 3: MPI_Type_indexed(2, lengths, places, old, &made); break;
    case 4: MPI_Type_create_subarray(2, sizes, lengths, starts, order, old, &made); break;
    case 5: MPI_Type_create_darray(2, gap % 2, 2, sizes, kinds, blocks, grid, order, old, &made); break;
    case 6: MPI_Type_create_resized(old, 0, (extent_of(old) + gap) * sizeof(int), &made); break;
    default:
        /* Implementations differ on the bounds of a struct that mixes resized members with others. */
        MPI_Type_create_struct(2, lengths, offsets, members, &loose);
        MPI_Type_create_resized(loose, 0, offsets[1] + b * extent_of(other) * sizeof(int), &made);
        MPI_Type_free(&loose);
    }
    see(ints_in(made));
    see(extent_of(made));
    if (extent_of(made) > MAX_EXTENT) {
        MPI_Type_free(&made);
        return;
    }
    if (types[slot] != MPI_INT) MPI_Type_free(&types[slot]);
    MPI_Type_commit(&made);
    types[slot] = made;
}

static void replace_communicator(void) {
    MPI_Comm old = comms[draw(COMMS)], made;
    int slot = 1 + draw(COMMS - 1), kind = draw(4), salt = draw(1000), me, members;
    MPI_Comm_rank(old, &me);
    MPI_Comm_size(old, &members);
    if (kind == 0) {
        MPI_Comm_dup(old, &made);
    } else if (kind == 1) {
        int range[1][3] = {{members - 1, 0, -1}};
        MPI_Group group, reversed;
        MPI_Comm_group(old, &group);
        MPI_Group_range_incl(group, 1, range, &reversed);
        MPI_Comm_create(old, reversed, &made);
        MPI_Group_free(&group);
        MPI_Group_free(&reversed);
    } else {
        MPI_Comm_split(kind == 2 ? WORLD : old, mix(salt + rank) % 4 == 0, mix(salt * rank) % 3, &made);
    }
    if (comms[slot] != WORLD) MPI_Comm_free(&comms[slot]);
    comms[slot] = made;
}

/* Composes maps x -> ax + b, with a and b in the halves of an int. It does not commute. */
static void compose(void *left, void *right, int *len, MPI_Datatype *type) {
    unsigned *f = left, *g = right;
    (void)type;
    for (int i = 0; i < *len; i++) g[i] = (f[i] >> 16) * (g[i] >> 16) << 16 | (((f[i] >> 16) * g[i] + f[i]) & 0xffff);
}

#define IN_ANY_FORM(blocking, nonblocking, ...)                                                \
    do {                                                                                       \
        MPI_Request request;                                                                   \
        if (form == 0) blocking(__VA_ARGS__, comm);                                            \
        if (form == 1) nonblocking(__VA_ARGS__, comm, &request);                               \
        if (form == 2) blocking##_init(__VA_ARGS__, comm, MPI_INFO_NULL, &request), MPI_Start(&request); \
        for (int done = form == 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);       \
        if (form == 2) MPI_Request_free(&request);                                             \
    } while (0)

static void communicate(MPI_Op composition) {
    MPI_Comm comm = comms[draw(COMMS)];
    MPI_Datatype type = types[draw(TYPES)];
    MPI_Op ops[] = {MPI_SUM, MPI_MAX, MPI_BXOR, composition}, op = ops[draw(LENGTH(ops))];
    int me, members, form = draw(3), count = 1 + draw(MAX_COUNT), salt = draw(1 << 20), flat = count * ints_in(type);
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &members);
    int root = salt % members, shares[MAX_RANKS], pairs[MAX_RANKS], places[MAX_RANKS];
    for (int peer = 0; peer < members; peer++) {
        shares[peer] = mix(salt + peer) % (MAX_COUNT + 1);
        pairs[peer] = mix(salt + peer + me) % (MAX_COUNT + 1);
        places[peer] = (members - 1 - peer) * MAX_COUNT;
    }
    int used = (members * MAX_COUNT + 1) * extent_of(type), mine = shares[me] * ints_in(type);
    for (int i = 0; i < used; i++) in[i] = mix(salt + 31 * i + rank) % (1 << 24), out[i] = i ^ rank;
    const void *source = draw(3) ? in : MPI_IN_PLACE;

    switch (draw(15)) {
    case 0: IN_ANY_FORM(MPI_Bcast, MPI_Ibcast, out, count, type, root); break;
    case 1: IN_ANY_FORM(MPI_Gather, MPI_Igather, me == root ? source : in, flat, MPI_INT, out, count, type, root); break;
    case 2: IN_ANY_FORM(MPI_Gatherv, MPI_Igatherv, in, mine, MPI_INT, out, shares, places, type, root); break;
    case 3: IN_ANY_FORM(MPI_Scatter, MPI_Iscatter, in, count, type, out, flat, MPI_INT, root); break;
    case 4: IN_ANY_FORM(MPI_Scatterv, MPI_Iscatterv, in, shares, places, type, out, mine, MPI_INT, root); break;
    case 5: IN_ANY_FORM(MPI_Allgather, MPI_Iallgather, source, flat, MPI_INT, out, count, type); break;
    case 6: IN_ANY_FORM(MPI_Allgatherv, MPI_Iallgatherv, source, shares[me], type, out, shares, places, type); break;
    case 7: IN_ANY_FORM(MPI_Alltoall, MPI_Ialltoall, source, count, type, out, count, type); break;
    case 8: IN_ANY_FORM(MPI_Alltoallv, MPI_Ialltoallv, source, pairs, places, type, out, pairs, places, type); break;
    case 9: IN_ANY_FORM(MPI_Allreduce, MPI_Iallreduce, source, out, flat, MPI_INT, op); break;
    case 10: IN_ANY_FORM(MPI_Reduce, MPI_Ireduce, in, out, flat, MPI_INT, op, root); break;
    case 11: IN_ANY_FORM(MPI_Scan, MPI_Iscan, source, out, flat, MPI_INT, op); break;
    case 12: IN_ANY_FORM(MPI_Reduce_scatter, MPI_Ireduce_scatter, in, out, shares, MPI_INT, op); break;
    case 13:
        MPI_Sendrecv(in, count, type, (me + root) % members, salt % 99, out, flat, MPI_INT, MPI_ANY_SOURCE, salt % 99, comm,
                     MPI_STATUS_IGNORE);
        /* Keeps a later step's message from matching this wildcard. */
        MPI_Barrier(comm);
        break;
    default: {
        int position = 0;
        MPI_Unpack(in, sizeof in, &position, out, count, type, comm);
        see(position);
    }
    }
    for (int i = 0; i < used; i++) see(out[i]);
}

int main(int argc, char **argv) {
    uint64_t digests[MAX_RANKS];
    MPI_Op composition;
    begin();
    CHECK(argc == 3);
    shared_seed = atoi(argv[1]);
    MPI_Op_create(compose, 0, &composition);
    for (int i = 0; i < COMMS; i++) comms[i] = WORLD;
    for (int i = 0; i < TYPES; i++) types[i] = MPI_INT;
    for (int step = 1; step <= atoi(argv[2]); step++) {
        int action = draw(10);
        if (action == 0) replace_communicator();
        else if (action <= 2) replace_type();
        else communicate(composition);
        if (step % 20 > 0) continue;
        MPI_Gather(&digest, 1, MPI_UINT64_T, digests, 1, MPI_UINT64_T, 0, WORLD);
        for (int r = 0; rank == 0 && r < size; r++) printf("step %d rank %d: %016llx\n", step, r, (unsigned long long)digests[r]);
    }
    for (int i = 0; i < TYPES; i++)
        if (types[i] != MPI_INT) MPI_Type_free(&types[i]);
    MPI_Finalize();
    return 0;
}
