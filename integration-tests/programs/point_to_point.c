/* Send modes, wildcards, probes, and every kind of request. */
#include "check.h"
#include <pthread.h>

static void modes(void) {
    char room[2 * (MPI_BSEND_OVERHEAD + sizeof(int))];
    int got[4], bytes;
    void *detached;
    MPI_Request requests[4];
    MPI_Buffer_attach(room, sizeof room);
    for (int tag = 0; tag < 4; tag++) MPI_Irecv(&got[tag], 1, MPI_INT, previous, tag, WORLD, &requests[tag]);
    MPI_Barrier(WORLD);
    MPI_Rsend(&rank, 1, MPI_INT, next, 3, WORLD);
    MPI_Bsend(&rank, 1, MPI_INT, next, 2, WORLD);
    MPI_Ssend(&rank, 1, MPI_INT, next, 1, WORLD);
    MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    for (int tag = 0; tag < 4; tag++) CHECK(got[tag] == previous && requests[tag] == MPI_REQUEST_NULL);
    MPI_Buffer_detach(&detached, &bytes);
    CHECK(detached == room && bytes == sizeof room);
}

static void synchronous_send_waits_for_its_receive(void) {
    int done, got;
    MPI_Request request;
    MPI_Issend(&rank, 1, MPI_INT, next, 0, WORLD, &request);
    MPI_Probe(previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(&got, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void wildcards_keep_each_senders_order(void) {
    enum { EACH = 20 };
    int values[EACH], seen[MAX_RANKS] = {0};
    MPI_Request sends[EACH];
    for (int i = 0; i < EACH; i++) {
        values[i] = 100 * rank + i;
        MPI_Isend(&values[i], 1, MPI_INT, 0, i % 3, WORLD, &sends[i]);
    }
    for (int i = 0; rank == 0 && i < EACH * size; i++) {
        int got;
        MPI_Status status;
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        int turn = seen[status.MPI_SOURCE]++;
        CHECK(got == 100 * status.MPI_SOURCE + turn && status.MPI_TAG == turn % 3);
    }
    MPI_Waitall(EACH, sends, MPI_STATUSES_IGNORE);
}

static void probes(void) {
    int sent[3] = {7, 8, 9}, got[3], found = 0, count;
    MPI_Request sends[2];
    MPI_Message first, second;
    MPI_Status status;
    MPI_Isend(sent, 3, MPI_INT, next, 5, WORLD, &sends[0]);
    MPI_Isend(sent, 1, MPI_INT, next, 5, WORLD, &sends[1]);
    while (!found) MPI_Iprobe(MPI_ANY_SOURCE, 5, WORLD, &found, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(count == 3 && status.MPI_SOURCE == previous);
    MPI_Get_count(&status, MPI_DOUBLE, &count);
    CHECK(count == MPI_UNDEFINED);
    MPI_Mprobe(previous, 5, WORLD, &first, &status);
    for (found = 0; !found;) MPI_Improbe(previous, MPI_ANY_TAG, WORLD, &found, &second, &status);
    MPI_Mrecv(got, 3, MPI_INT, &second, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(count == 1 && second == MPI_MESSAGE_NULL);
    MPI_Mrecv(got, 3, MPI_INT, &first, &status);
    CHECK(got[2] == 9);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &first, &status);
    CHECK(first == MPI_MESSAGE_NO_PROC && status.MPI_SOURCE == MPI_PROC_NULL);
}

static void each_request_completes_once(void) {
    for (int style = 0; style < 4; style++) {
        int got[MAX_RANKS], indices[MAX_RANKS], completed = 0, count = 0, flag;
        MPI_Request requests[MAX_RANKS];
        MPI_Status statuses[MAX_RANKS];
        for (int peer = 0; peer < size; peer++) MPI_Irecv(&got[peer], 1, MPI_INT, peer, style, WORLD, &requests[peer]);
        for (int peer = 0; peer < size; peer++) MPI_Send(&rank, 1, MPI_INT, peer, style, WORLD);
        while (count != MPI_UNDEFINED) {
            flag = 1;
            if (style == 0) MPI_Waitsome(size, requests, &count, indices, statuses);
            if (style == 1) MPI_Testsome(size, requests, &count, indices, statuses);
            if (style == 2) MPI_Waitany(size, requests, indices, statuses);
            if (style == 3) MPI_Testany(size, requests, indices, &flag, statuses);
            if (style >= 2) count = flag && indices[0] == MPI_UNDEFINED ? MPI_UNDEFINED : flag;
            for (int i = 0; i < count; i++, completed++)
                CHECK(got[indices[i]] == indices[i] && statuses[i].MPI_SOURCE == indices[i]);
        }
        CHECK(completed == size);
    }
}

static void cancel(void) {
    int got = -1, cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled && got == -1);
    MPI_Barrier(WORLD);

    MPI_Irecv(&got, 1, MPI_INT, previous, 1, WORLD, &request);
    MPI_Send(&rank, 1, MPI_INT, next, 1, WORLD);
    for (int done = 0; !done;) MPI_Request_get_status(request, &done, &status);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(!cancelled && got == previous);
}

static void persistent_and_partitioned(void) {
    enum { PARTS = 4 };
    int out[PARTS + 1], in[PARTS + 1];
    MPI_Request requests[4];
    MPI_Recv_init(&in[PARTS], 1, MPI_INT, previous, 0, WORLD, &requests[0]);
    MPI_Send_init(&out[PARTS], 1, MPI_INT, next, 0, WORLD, &requests[1]);
    MPI_Precv_init(in, PARTS, 1, MPI_INT, previous, 1, WORLD, MPI_INFO_NULL, &requests[2]);
    MPI_Psend_init(out, PARTS, 1, MPI_INT, next, 1, WORLD, MPI_INFO_NULL, &requests[3]);
    for (int round = 0; round < 3; round++) {
        out[PARTS] = round + PARTS * rank;
        MPI_Startall(4, requests);
        for (int part = PARTS - 1; part >= 0; part--) {
            out[part] = round + part * rank;
            MPI_Pready(part, requests[3]);
        }
        for (int arrived = 0; !arrived;) MPI_Parrived(requests[2], 1, &arrived);
        CHECK(in[1] == round + previous);
        for (int done = 0; !done;) MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        for (int part = 0; part <= PARTS; part++) CHECK(in[part] == round + part * previous);
    }
    for (int i = 0; i < 4; i++) MPI_Request_free(&requests[i]);
}

static void large_exchange_in_place(void) {
    enum { COUNT = 1 << 19 };
    static int values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = i + rank;
    MPI_Sendrecv_replace(values, COUNT, MPI_INT, next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) CHECK(values[i] == i + previous);
}

static int query(void *state, MPI_Status *status) {
    (void)state;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements_x(status, MPI_INT, 3000000000);
}

static int release(void *state) {
    ++*(int *)state;
    return MPI_SUCCESS;
}

static int refuse(void *state, int complete) {
    (void)state, (void)complete;
    return MPI_SUCCESS;
}

static void *complete(void *request) {
    MPI_Grequest_complete(*(MPI_Request *)request);
    return NULL;
}

static void generalized_request_completed_by_a_thread(void) {
    int released = 0;
    MPI_Count count;
    MPI_Request request, copy;
    MPI_Status status;
    pthread_t thread;
    MPI_Grequest_start(query, release, refuse, &released, &request);
    copy = request;
    pthread_create(&thread, NULL, complete, &copy);
    MPI_Wait(&request, &status);
    pthread_join(thread, NULL);
    MPI_Get_count_c(&status, MPI_INT, &count);
    CHECK(released == 1 && count == 3000000000);
}

MAIN(modes, synchronous_send_waits_for_its_receive, wildcards_keep_each_senders_order, probes,
     each_request_completes_once, cancel, persistent_and_partitioned, large_exchange_in_place,
     generalized_request_completed_by_a_thread)
