/* The system calls on files that no language's streams make. Each rank needs a file "input.RANK". */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "paced.h"

static int must(int result) {
    CHECK(result >= 0);
    return result;
}

/* Every rank makes the very same changes, so a change's effect does not show whose it was. */
static void race(int shared_log) {
    for (int i = 0; i < 10; i++) CHECK(write(shared_log, "the same again.\n", 16) == 16);
    int won[2] = {mkdir("contested", 0777) == 0, 0}, winners[2];
    MPI_Barrier(MPI_COMM_WORLD);
    won[1] = rmdir("contested") == 0;
    MPI_Allreduce(won, winners, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(winners[0] == 1 && winners[1] == 1);
}

static void scatter_and_gather(int fd) {
    uint64_t words[4] = {state, ~state};
    struct iovec out[] = {{words, 8}, {words + 1, 8}}, in[] = {{words + 2, 3}, {words + 3, 8}};
    int copy = must(dup(fd));
    CHECK(writev(copy, out, 2) == 16 && close(copy) == 0);
    CHECK(pwrite(fd, words, 8, state % lseek(fd, 0, SEEK_CUR)) == 8);
    CHECK(preadv(fd, in, 2, 1) == 11);
    absorb(words, sizeof words);
    must(ftruncate(fd, lseek(fd, -3, SEEK_CUR)));
}

/* The directory is renamed while one of its files is open. */
static void publish_directory(int source) {
    must(mkdir(own("building"), 0777));
    must(chdir(own("building")));
    int copy = must(open("copy", O_CREAT | O_WRONLY, 0666));
    off_t from = 0;
    CHECK(sendfile(copy, source, &from, 5) == 5);
    must(symlink("copy", "alias"));
    must(chdir(".."));
    if (round_number > 1) {
        must(chdir(own("built")));
        must(unlink("copy") | unlink("alias") | unlink("late"));
        must(chdir(".."));
    }
    must(rename(own("building"), own("built")));
    CHECK(copy_file_range(source, &from, copy, NULL, 1 << 20, 0) > 0);
    must(fchmod(copy, 0640) | close(copy));

    DIR *listing = opendir(own("built"));
    char path[64];
    int late = must(open(".", O_TMPFILE | O_WRONLY, 0644));
    CHECK(write(late, &state, 8) == 8);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), late);
    must(linkat(AT_FDCWD, path, dirfd(listing), "late", AT_SYMLINK_FOLLOW));
    CHECK(write(late, &state, 8) == 8 && close(late) == 0);
    struct stat facts;
    for (struct dirent *entry; (entry = readdir(listing));) {
        must(fstatat(dirfd(listing), entry->d_name, &facts, 0));
        state += S_ISREG(facts.st_mode) ? facts.st_size : 1;
    }
    closedir(listing);
}

static void map_input(void) {
    int fd = must(open(own("input"), O_RDONLY));
    char *bytes = mmap(NULL, 10, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK(bytes != MAP_FAILED);
    absorb(bytes, 10);
    must(munmap(bytes, 10) | close(fd));
}

int main(void) {
    join();
    int shared_log = must(open("shared", O_CREAT | O_WRONLY | O_APPEND, 0666));
    int data = must(open(own("data"), O_CREAT | O_RDWR, 0666));
    map_input();
    emit_file(own("input"), "w", 5);
    while (next_round()) {
        must(flock(data, LOCK_EX));
        race(shared_log);
        scatter_and_gather(data);
        int rival = must(open(own("data"), O_RDONLY));
        CHECK(flock(rival, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK);
        must(close(rival) | flock(data, LOCK_UN));
        publish_directory(data);
    }
    MPI_Finalize();
    return 0;
}
