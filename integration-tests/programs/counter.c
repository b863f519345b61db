/* The ranks count together in one file, under a lock. With an argument, rank 1 waits for a file of that
 * name between reading the count and writing it, in the first round. */
#include <fcntl.h>

#include "paced.h"

int main(int argc, char **argv) {
    join();
    int fd = open("count", O_CREAT | O_RDWR, 0666);
    while (next_round()) {
        uint64_t count = 0;
        if (rank != 1) MPI_Barrier(MPI_COMM_WORLD);
        CHECK(lockf(fd, F_LOCK, 0) == 0 && pread(fd, &count, 8, 0) >= 0);
        if (rank == 1) MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1 && round_number == 1 && argc > 1) {
            fputs("rank 1 holds the lock\n", stderr);
            while (access(argv[1], F_OK) != 0) usleep(1000);
        }
        count++;
        CHECK(pwrite(fd, &count, 8, 0) == 8 && lockf(fd, F_ULOCK, 0) == 0);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
