/* A line is cut while a child of rank 0, which has appended to a file, is still running. Once it has a
 * byte of input, rank 0 reaps that child and runs another. The end of the input ends the job. */
#include <undying.h>

#include "paced.h"

int main(void) {
    FILE *child = NULL;
    join();
    undying_protect("state", &state, sizeof state);
    int restored = undying_restore();
    if (rank == 0) {
        CHECK(restored || undying_checkpoint() == 0);
        CHECK(child = popen("echo x >>out; touch started; cat >/dev/null", "w"));
        while (access("started", F_OK) != 0) usleep(1000);
        MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        getchar();
        CHECK(pclose(child) == 0 && system("true") == 0);
        fputs("it has run another\n", stderr);
        while (getchar() != EOF) {}
    } else if (!restored) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(undying_checkpoint() == 0);
    }
    MPI_Finalize();
    return 0;
}
