/* Usage: belongings [shared|unforked]
 *
 * A rank that holds everything a fork is apt to lose or disturb, and checks it every round. The argument
 * puts its memory where a fork does not copy it. */
#define _GNU_SOURCE
#include "stepped.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORDS = 1 << 18, HOUR = 3600 };

static volatile sig_atomic_t children_ended, signalled;

static void note(int signal) {
    if (signal == SIGCHLD) children_ended++;
    if (signal == SIGUSR1) signalled++;
}

static FILE *own_file(const char *kind, const char *mode) {
    char name[32];
    snprintf(name, sizeof name, "%s.%d", kind, rank);
    FILE *file = fopen(name, mode);
    REQUIRE(file);
    return file;
}

static uint64_t *allocate(const char *habit) {
    int sharing = strcmp(habit, "shared") == 0 ? MAP_SHARED : MAP_PRIVATE;
    void *memory = mmap(NULL, WORDS * sizeof(uint64_t), PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    if (strcmp(habit, "unforked") == 0) madvise(memory, WORDS * sizeof(uint64_t), MADV_DONTFORK);
    return memory;
}

int main(int argc, char **argv) {
    pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
    uint64_t *heap = allocate(argc > 1 ? argv[1] : ""), state;
    sigset_t blocked, pending;
    char name[16], first_name[16];
    pid_t pid = getpid();

    join();
    state = rank;
    FILE *table = fopen("table", "r"), *buffered = own_file("buffered", "w"), *appended = own_file("appended", "a");
    int rewritten = fileno(own_file("rewritten", "w+"));
    pthread_mutex_lock(&mutex);
    pthread_rwlock_wrlock(&lock);
    signal(SIGCHLD, note);
    signal(SIGUSR1, note);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    raise(SIGUSR2);
    alarm(HOUR);
    umask(027);
    prctl(PR_GET_NAME, first_name);

    while (next_round(&state)) {
        char chunk[1000];
        uint64_t word = 0;
        struct itimerval timer;
        if (fread(chunk, sizeof chunk, 1, table) != 1) rewind(table);
        else state = mix(state, chunk[rounds % sizeof chunk]);
        for (int i = rounds % 512; i < WORDS; i += 512) state = heap[i] = mix(state, heap[(i + WORDS - 1) % WORDS]);

        /* Only a full buffer flushes these two. */
        printf("rank %d round %d state %016" PRIx64 "\n", rank, rounds, state);
        fprintf(buffered, "%016" PRIx64 "\n", state);
        fprintf(appended, "%d\n", rounds);
        fflush(appended);
        if (rounds % 7 == 0) lseek(rewritten, 0, SEEK_SET);
        REQUIRE(read(rewritten, &word, sizeof word) >= 0);
        state = mix(state, word);
        REQUIRE(write(rewritten, &state, sizeof state) == sizeof state);

        REQUIRE(pthread_mutex_trylock(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0);
        REQUIRE(pthread_rwlock_unlock(&lock) == 0 && pthread_rwlock_trywrlock(&lock) == 0);
        REQUIRE(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD && children_ended == 0);
        REQUIRE(getpid() == pid && raise(SIGUSR1) == 0 && signalled == rounds);
        REQUIRE(sigpending(&pending) == 0 && sigismember(&pending, SIGUSR2));
        REQUIRE(getitimer(ITIMER_REAL, &timer) == 0 && timer.it_value.tv_sec > HOUR / 2);
        REQUIRE(umask(027) == 027 && prctl(PR_GET_NAME, name) == 0 && strcmp(name, first_name) == 0);
    }
    MPI_Finalize();
    return 0;
}
