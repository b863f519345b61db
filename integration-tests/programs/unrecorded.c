/* Usage: unrecorded HOW
 *
 * Rank 1 does something that replay does not cover, while every rank changes its files. Each needs a
 * file "input.RANK". The output is the same in every run.
 *
 *   send     sends the processor's time-stamp counter, and checks that all ranks agree on it
 *   write    writes that counter to a file
 *   thread   appends to a file from a second thread
 *   children sends that counter too, and has child processes change files in every way
 *   map      counts the rounds in a shared mapping of a file
 *   pipe     passes its state through a named pipe
 *   fork     has a child work in memory that the two share */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <x86intrin.h>

#include "paced.h"

static void send_counter(void) {
    static uint64_t total;
    uint64_t counter = __rdtsc(), highest, lowest;
    MPI_Bcast(&counter, 1, MPI_UINT64_T, 1, MPI_COMM_WORLD);
    total += counter;
    MPI_Allreduce(&total, &highest, 1, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(&total, &lowest, 1, MPI_UINT64_T, MPI_MIN, MPI_COMM_WORLD);
    CHECK(highest == lowest);
}

static void write_counter(void) {
    FILE *file = fopen("counter", "w");
    fprintf(file, "%020llu\n", __rdtsc());
    CHECK(fclose(file) == 0 && unlink("counter") == 0);
}

static void *append(void *unused) {
    emit_file("threaded", "a", 1);
    return unused;
}

static void append_from_thread(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, append, NULL) && !pthread_join(thread, NULL));
}

static void count_in_mapping(void) {
    int fd = open(own("input"), O_RDWR);
    unsigned char *count = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    state += ++*count;
    CHECK(munmap(count, 1) == 0 && close(fd) == 0);
}

static void pass_through_pipe(void) {
    CHECK(mkfifo("pipe", 0600) == 0);
    int fd = open("pipe", O_RDWR);
    CHECK(write(fd, &state, 8) == 8 && read(fd, &state, 8) == 8 && !close(fd) && !unlink("pipe"));
}

static void work_in_child(void) {
    uint64_t *word = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fork() == 0) {
        *word = state / 3;
        _exit(0);
    }
    CHECK(wait(NULL) > 0);
    state += *word;
    CHECK(munmap(word, 8) == 0);
}

static void change_through_children(void) {
    char command[256], *words[] = {"/bin/echo", "spawned", NULL};
    snprintf(command, sizeof command,
             "r=%d; cat input.$r >>shell.$r; sed -i 's/^/>/' notes.$r; mkdir -p made.$r; "
             "mv old.$r made.$r/%d; cp notes.$r old.$r",
             rank, round_number);
    CHECK(system(command) == 0);
    if (fork() == 0) {
        emit_file(own("forked"), "a", 1);
        _exit(0);
    }
    CHECK(wait(NULL) > 0);

    pid_t child;
    posix_spawn_file_actions_t actions;
    absorb_file(own("spawned"));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 1, own("spawned"), O_WRONLY | O_TRUNC, 0);
    CHECK(posix_spawn(&child, words[0], &actions, NULL, words, environ) == 0 && wait(NULL) == child);
}

int main(int argc, char **argv) {
    join();
    while (next_round()) {
        absorb_file(own("input"));
        emit_file(own("input"), "w", 3);
        emit_file(own("log"), "a", 1);
        if (!strcmp(argv[1], "children")) change_through_children();
        if (!strcmp(argv[1], "send") || !strcmp(argv[1], "children")) send_counter();
        if (rank == 1 && !strcmp(argv[1], "write")) write_counter();
        if (rank == 1 && !strcmp(argv[1], "thread")) append_from_thread();
        if (rank == 1 && !strcmp(argv[1], "map")) count_in_mapping();
        if (rank == 1 && !strcmp(argv[1], "pipe")) pass_through_pipe();
        if (rank == 1 && !strcmp(argv[1], "fork")) work_in_child();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
