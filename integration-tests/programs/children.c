/* Starts child processes in each of the usual ways, and waits for them. Each child leaves a line in a
 * file. One more child is left running when the job ends. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/random.h>
#include <sys/wait.h>

#include "paced.h"

static void through_the_shell(void) {
    char command[128];
    snprintf(command, sizeof command, "echo x >>%s; echo rank %d child; exit 3", own("system"), rank);
    CHECK(WEXITSTATUS(system(command)) == 3);

    snprintf(command, sizeof command, "echo %d | tee -a %s", round_number, own("read"));
    FILE *pipe = popen(command, "r");
    absorb_stream(pipe);
    CHECK(pclose(pipe) == 0);

    snprintf(command, sizeof command, "cat >>%s", own("written"));
    emit(pipe = popen(command, "w"), 2);
    CHECK(pclose(pipe) == 0);
}

/* The parent reads the child's answer only after reaping it, and after a point where it may be killed. */
static void through_fork(int shared_file) {
    int ends[2], status;
    uint64_t random[2];
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(getrandom(random, 8, 0) == 8 && write(ends[1], random, 8) == 8);
        _exit(write(shared_file, "child\n", 6));
    }
    close(ends[1]);
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 6);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(read(ends[0], random, 8) == 8 && read(ends[0], random, 8) == 0 && close(ends[0]) == 0);
    CHECK(getrandom(random + 1, 8, 0) == 8 && random[0] != random[1]);
    CHECK(write(shared_file, "parent\n", 7) == 7);
    random[1] = child;
    MPI_Bcast(random, 2, MPI_UINT64_T, 1, MPI_COMM_WORLD);
}

int main(void) {
    pid_t child;
    char *missing[] = {"/no/such/program", NULL};
    join();
    int shared_file = open(own("forked"), O_CREAT | O_WRONLY, 0666);
    CHECK(system("sleep 1000 &") == 0);
    CHECK(posix_spawn(&child, missing[0], NULL, NULL, missing, environ) == ENOENT);
    while (next_round()) {
        through_the_shell();
        through_fork(shared_file);
    }
    MPI_Finalize();
    return 0;
}
