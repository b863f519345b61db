/* Intercommunicators, topologies and attributes. */
#include "check.h"

static void intercommunicator(void) {
    if (size < 2) return;
    int side = rank % 2, remote, sum, expected = 0, all[MAX_RANKS], merged_rank;
    MPI_Comm half, inter, copy, merged, firsts;
    MPI_Comm_split(WORLD, side, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - side, 9, &inter);
    MPI_Comm_dup(inter, &copy);
    MPI_Comm_remote_size(copy, &remote);
    MPI_Barrier(copy);
    MPI_Allgather(&rank, 1, MPI_INT, all, 1, MPI_INT, copy);
    for (int peer = 0; peer < remote; peer++) {
        CHECK(all[peer] == 2 * peer + 1 - side);
        expected += all[peer];
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, inter);
    CHECK(sum == expected);

    int root = side == 1 ? 0 : rank == 0 ? MPI_ROOT : MPI_PROC_NULL, word = rank == 0 ? 42 : 0;
    MPI_Bcast(&word, 1, MPI_INT, root, inter);
    CHECK(word == (side == 1 || rank == 0 ? 42 : 0));
    sum = -1;
    MPI_Reduce(&rank, &sum, 1, MPI_INT, MPI_SUM, root, inter);
    CHECK(rank != 0 || sum == expected);

    MPI_Comm_split(inter, rank / 2, 0, &firsts);
    CHECK((firsts == MPI_COMM_NULL) == ((rank ^ 1) >= size));
    if (firsts != MPI_COMM_NULL) {
        MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &word, 1, MPI_INT, MPI_ANY_SOURCE, 0, firsts, MPI_STATUS_IGNORE);
        CHECK(word == (rank ^ 1));
    }
    MPI_Intercomm_merge(inter, side == 0, &merged);
    MPI_Comm_rank(merged, &merged_rank);
    CHECK(merged_rank == rank / 2 + (side == 0 ? remote : 0));
}

static void the_leaders_tag_is_apart_from_the_programs_messages(void) {
    enum { TAG = 9 };
    if (size < 2 || rank > 1) return;
    int other = 1 - rank, sent[2] = {10 + rank, 20 + rank}, got[2], remote;
    MPI_Request requests[3];
    MPI_Comm inters[2];
    MPI_Irecv(&got[0], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, other, TAG, &inters[0]);
    for (int i = 0; i < 2; i++) MPI_Isend(&sent[i], 1, MPI_INT, other, TAG, WORLD, &requests[1 + i]);
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, other, TAG, &inters[1]);
    MPI_Recv(&got[1], 1, MPI_INT, other, TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    CHECK(got[0] == 10 + other && got[1] == 20 + other);
    for (int i = 0; i < 2; i++) {
        MPI_Allreduce(&rank, &remote, 1, MPI_INT, MPI_SUM, inters[i]);
        CHECK(remote == other);
    }
}

static void communicators_keep_their_messages_apart(void) {
    enum { COUNT = 5 };
    MPI_Comm comms[COUNT];
    MPI_Group world;
    MPI_Request sends[COUNT];
    int values[COUNT], got, likeness;
    MPI_Comm_group(WORLD, &world);
    MPI_Comm_dup(WORLD, &comms[0]);
    MPI_Comm_create(WORLD, world, &comms[1]);
    MPI_Comm_create_group(WORLD, world, 0, &comms[2]);
    MPI_Comm_create_group(WORLD, world, 0, &comms[3]);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comms[4]);
    for (int i = 0; i < COUNT; i++) {
        MPI_Comm_compare(WORLD, comms[i], &likeness);
        CHECK(likeness == MPI_CONGRUENT);
        values[i] = i;
        MPI_Isend(&values[i], 1, MPI_INT, next, 0, comms[i], &sends[i]);
    }
    for (int i = COUNT - 1; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], MPI_STATUS_IGNORE);
        CHECK(got == i);
        MPI_Comm_free(&comms[i]);
    }
    MPI_Waitall(COUNT, sends, MPI_STATUSES_IGNORE);
}

static void cartesian(void) {
    int dims[2] = {0, 0}, periods[2] = {0, 1}, keep[2] = {0, 1}, around[4], got[4] = {-1, -1, -1, -1}, row_size;
    MPI_Comm grid, row;
    MPI_Dims_create(size, 2, dims);
    MPI_Cart_create(WORLD, 2, dims, periods, 0, &grid);
    for (int axis = 0; axis < 2; axis++) MPI_Cart_shift(grid, axis, 1, &around[2 * axis], &around[2 * axis + 1]);
    CHECK((around[0] == MPI_PROC_NULL) == (rank < dims[1]));
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, grid);
    for (int side = 0; side < 4; side++) CHECK(got[side] == (around[side] == MPI_PROC_NULL ? -1 : around[side]));
    int sides[4] = {0, 1, 2, 3};
    MPI_Neighbor_alltoall(sides, 1, MPI_INT, got, 1, MPI_INT, grid);
    for (int side = 0; side < 4; side++) CHECK(around[side] == MPI_PROC_NULL || got[side] == (side ^ 1));
    MPI_Cart_sub(grid, keep, &row);
    MPI_Comm_size(row, &row_size);
    CHECK(row_size == dims[1]);
}

static void distributed_graph_named_by_one_rank(void) {
    int sources[MAX_RANKS], degrees[MAX_RANKS], targets[MAX_RANKS], from, from_weight, to, to_weight, got;
    MPI_Comm ring;
    for (int r = 0; r < size; r++) sources[r] = r, degrees[r] = 1, targets[r] = (r + 1) % size;
    MPI_Dist_graph_create(WORLD, rank == 0 ? size : 0, sources, degrees, targets, sources, MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors(ring, 1, &from, &from_weight, 1, &to, &to_weight);
    CHECK(from == previous && from_weight == previous && to == next && to_weight == rank);
    MPI_Neighbor_alltoall(&rank, 1, MPI_INT, &got, 1, MPI_INT, ring);
    CHECK(got == previous);
}

static int free_inner(MPI_Comm comm, int keyval, void *inner, void *count) {
    (void)comm, (void)keyval;
    ++*(int *)count;
    return *(MPI_Comm *)inner == MPI_COMM_NULL ? MPI_SUCCESS : MPI_Comm_free(inner);
}

static void attribute_callbacks_may_call_mpi(void) {
    int keyval, deleted = 0, found, *tag_bound;
    MPI_Comm outer, copy, inner, *held;
    MPI_Comm_dup(WORLD, &outer);
    MPI_Comm_dup(WORLD, &inner);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, free_inner, &keyval, &deleted);
    MPI_Comm_set_attr(outer, keyval, &inner);
    MPI_Comm_dup(outer, &copy);
    MPI_Comm_get_attr(copy, keyval, &held, &found);
    CHECK(found && held == &inner);
    MPI_Comm_free_keyval(&keyval);
    MPI_Comm_free(&outer);
    MPI_Comm_free(&copy);
    CHECK(deleted == 2 && inner == MPI_COMM_NULL);
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &tag_bound, &found);
    CHECK(found && *tag_bound >= 32767);
}

MAIN(intercommunicator, the_leaders_tag_is_apart_from_the_programs_messages, communicators_keep_their_messages_apart,
     cartesian, distributed_graph_named_by_one_rank, attribute_callbacks_may_call_mpi)
