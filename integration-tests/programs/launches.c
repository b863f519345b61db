/* Usage: launches WHEN COMMAND
 *
 * Has a shell run COMMAND, and waits for it. If DIVERGE is set, no replay of rank 1 gets far.
 *
 *   rounds    in each round
 *   bare      the same, with no environment
 *   early     before MPI_Init, while it handles SIGCHLD, so that a replay cannot leave the child out
 *   prologue  the same in its prologue, and then takes a checkpoint in each round
 *   open      starts it in its prologue, and waits only after that */
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <undying.h>
#include <x86intrin.h>

#include "paced.h"

static void ignore(int signal) {}

static void run_heeded(const char *command) {
    signal(SIGCHLD, ignore);
    CHECK(system(command) == 0);
    signal(SIGCHLD, SIG_DFL);
}

static void run_bare(char *command) {
    pid_t child;
    char *words[] = {"/bin/sh", "-c", command, NULL}, *environment[] = {NULL};
    CHECK(posix_spawn(&child, words[0], NULL, NULL, words, environment) == 0 && wait(NULL) == child);
}

int main(int argc, char **argv) {
    char *when = argv[1], *command = argv[2];
    int restores = !strcmp(when, "prologue") || !strcmp(when, "open");
    if (!strcmp(when, "early")) run_heeded(command);
    join();
    if (!strcmp(when, "prologue")) run_heeded(command);
    FILE *pipe = strcmp(when, "open") ? NULL : popen(command, "w");
    if (restores) {
        undying_protect("round", &round_number, sizeof round_number);
        int restored = undying_restore();
        if (pipe && !restored) CHECK(fputs("input\n", pipe) >= 0 && pclose(pipe) == 0);
    }
    while (next_round()) {
        /* Later children change files too, and a replay leaves those out. */
        if (!strcmp(when, "early") || restores) CHECK(system("echo x >>later.$PMI_RANK") == 0);
        if (!strcmp(when, "rounds")) CHECK(system(command) == 0);
        if (!strcmp(when, "bare")) run_bare(command);
        uint64_t counter = getenv("DIVERGE") ? __rdtsc() : 0;
        MPI_Bcast(&counter, 1, MPI_UINT64_T, 1, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        if (restores) CHECK(undying_checkpoint() == 0);
    }
    MPI_Finalize();
    return 0;
}
