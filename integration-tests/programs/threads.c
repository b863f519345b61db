/* Threads that call MPI at once, and a profiler that stands between them and the library. */
#include "check.h"
#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 3, ROUNDS = 50 };

static atomic_int profiled;

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
    profiled++;
    return PMPI_Allreduce(in, out, count, datatype, op, comm);
}

static void *work(void *argument) {
    MPI_Comm comm = *(MPI_Comm *)argument, child;
    for (int round = 0; round < ROUNDS; round++) {
        int got, sum;
        MPI_Request request;
        MPI_Comm_split(comm, 0, rank, &child);
        MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, round, child, &request);
        MPI_Ssend(&rank, 1, MPI_INT, next, round, child);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Allreduce(&got, &sum, 1, MPI_INT, MPI_SUM, child);
        CHECK(got == previous && sum == size * (size - 1) / 2);
        MPI_Comm_free(&child);
    }
    return NULL;
}

static void each_thread_on_its_own_communicator(void) {
    pthread_t threads[THREADS];
    MPI_Comm comms[THREADS];
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, &comms[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    CHECK(profiled == THREADS * ROUNDS);
}

MAIN(each_thread_on_its_own_communicator)
