/* Files whose names and contents depend on the clock, which a lost host may take with it. At the end
 * each rank checks them against what it remembers. With an argument, it only writes one file slowly. */
#include <dirent.h>
#include <fcntl.h>
#include <time.h>

#include "paced.h"

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void put(int fd, const char *line, uint64_t *hash) {
    CHECK(write(fd, line, strlen(line)) == (ssize_t)strlen(line));
    *hash = mixed(*hash, line, strlen(line));
}

static uint64_t hash_of_lines(const char *name, const char *prefix) {
    FILE *file = fopen(name, "r");
    CHECK(file);
    uint64_t hash = 0;
    for (char line[100]; fgets(line, sizeof line, file);) {
        CHECK(strlen(line) > 0);
        if (!strncmp(line, prefix, strlen(prefix))) hash = mixed(hash, line, strlen(line));
    }
    fclose(file);
    return hash;
}

static int count_names(const char *prefix) {
    DIR *listing = opendir(".");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(listing));)
        count += !strncmp(entry->d_name, prefix, strlen(prefix));
    closedir(listing);
    return count;
}

static void write_slowly(void) {
    int fd = open(own("slow"), O_CREAT | O_WRONLY, 0666);
    uint64_t hash = 0;
    for (int i = 0; i < 2000; i++) {
        put(fd, "line\n", &hash);
        usleep(1000);
    }
    while (next_round()) MPI_Barrier(MPI_COMM_WORLD);
}

static void write_by_the_clock(void) {
    int log = open("log", O_CREAT | O_WRONLY | O_APPEND, 0666);
    int table = open("table", O_CREAT | O_WRONLY, 0666);
    int trace = open(own("trace"), O_CREAT | O_WRONLY | O_TRUNC, 0666);
    uint64_t logged = 0, traced = 0, cell = 0, began = now();
    char line[100], name[100], prefix[20];
    snprintf(prefix, sizeof prefix, "by %d ", rank);
    while (next_round()) {
        uint64_t time = now();
        CHECK(time >= began && time - began < 600 * 1000000000ull);
        snprintf(line, sizeof line, "%s%" PRIu64 "\n", prefix, time >> time % 23);
        for (uint64_t i = 0; i < 1 + time % 50; i++) put(trace, line, &traced);
        put(log, line, &logged);
        cell = now();
        CHECK(pwrite(table, &cell, 8, 8 * rank) == 8);

        snprintf(name, sizeof name, "%s.%" PRIu64, own("draft"), now());
        int draft = open(name, O_CREAT | O_EXCL | O_WRONLY, 0666);
        CHECK(write(draft, &cell, 8) == 8 && close(draft) == 0);
        CHECK(rename(name, own("latest")) == 0);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    uint64_t found[2];
    CHECK(pread(open("table", O_RDONLY), found, 8, 8 * rank) == 8 && found[0] == cell);
    CHECK(read(open(own("latest"), O_RDONLY), found, 16) == 8 && found[0] == cell);
    CHECK(hash_of_lines("log", prefix) == logged);
    CHECK(hash_of_lines(own("trace"), "") == traced);
    CHECK(count_names("draft") == 0);
}

int main(int count, char **arguments) {
    (void)arguments;
    join();
    count > 1 ? write_slowly() : write_by_the_clock();
    MPI_Finalize();
    return 0;
}
