/* Each way of calling undying.h wrongly gets its error code, and leaves the job running. */
#include <mpi.h>
#include <stdio.h>
#include <undying.h>

static int failures;

static void expect(int found, int wanted, const char *what) {
    if (found == wanted) return;
    printf("%s gave %d, not %d\n", what, found, wanted);
    failures++;
}

int main(int argc, char **argv) {
    long value = 0, other = 0;
    MPI_Comm early, late;
    MPI_Request request;
    MPI_Message message;
    expect(undying_restore(), UNDYING_ERR_ORDER, "a restore before MPI_Init");
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_SELF, &early);
    expect(undying_protect(NULL, &value, sizeof value), UNDYING_ERR_ARGUMENT, "no name");
    expect(undying_protect("value", NULL, sizeof value), UNDYING_ERR_ARGUMENT, "no memory");
    expect(undying_protect("value", &value, sizeof value), 0, "a region");
    expect(undying_protect("nothing", NULL, 0), 0, "an empty region");
    expect(undying_checkpoint(), UNDYING_ERR_ORDER, "a checkpoint in the prologue");
    expect(undying_restore(), 0, "the first restore");
    expect(undying_restore(), UNDYING_ERR_ORDER, "a second restore");
    expect(undying_protect("new", &other, sizeof other), UNDYING_ERR_ORDER, "a late region");
    expect(undying_protect("value", &other, sizeof other), 0, "a region that moves");

    MPI_Irecv(&value, 1, MPI_LONG, 0, 0, early, &request);
    expect(undying_checkpoint(), UNDYING_ERR_BUSY, "an active request");
    MPI_Send(&other, 1, MPI_LONG, 0, 0, early);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    MPI_Send_init(&other, 1, MPI_LONG, 0, 0, early, &request);
    expect(undying_checkpoint(), UNDYING_ERR_BUSY, "a late persistent request");
    MPI_Request_free(&request);

    MPI_Send(&other, 1, MPI_LONG, 0, 0, early);
    MPI_Mprobe(0, 0, early, &message, MPI_STATUS_IGNORE);
    expect(undying_checkpoint(), UNDYING_ERR_BUSY, "a matched message");
    MPI_Mrecv(&value, 1, MPI_LONG, &message, MPI_STATUS_IGNORE);

    MPI_Comm_free(&early);
    MPI_Comm_dup(MPI_COMM_SELF, &late);
    expect(undying_checkpoint(), UNDYING_ERR_BUSY, "a late communicator in an early one's slot");
    MPI_Comm_free(&late);
    expect(undying_checkpoint(), 0, "a checkpoint");
    MPI_Finalize();
    expect(undying_checkpoint(), UNDYING_ERR_ORDER, "a checkpoint after MPI_Finalize");
    return failures;
}
