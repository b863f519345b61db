/* Writes all its results through one child process, which is still running when the rank is killed. */
#include "paced.h"

int main(void) {
    char command[64];
    join();
    snprintf(command, sizeof command, "gzip -n >%s", own("packed"));
    FILE *pipe = popen(command, "w");
    while (next_round()) {
        emit(pipe, 100);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    CHECK(pclose(pipe) == 0);
    MPI_Finalize();
    return 0;
}
