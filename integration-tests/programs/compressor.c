/* Writes all its results through one child process, which is still running when the rank is killed.
 * Usage: compressor COMMAND, in which %1$s stands for a file of the rank's own. */
#include <sys/ioctl.h>

#include "paced.h"

int main(int argc, char **argv) {
    char command[256];
    join();
    snprintf(command, sizeof command, argv[1], own("packed"));
    FILE *pipe = popen(command, "w");
    while (next_round()) {
        emit(pipe, 100);
        /* The first round ends only when the child has got as far as reading. */
        int unread = round_number == 1;
        while (fflush(pipe) == 0 && unread && ioctl(fileno(pipe), FIONREAD, &unread) == 0) usleep(1000);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    CHECK(pclose(pipe) == 0);
    MPI_Finalize();
    return 0;
}
