/* A master serves its workers in the order in which they ask, and tells each everything that it sees
 * and that differs from run to run. At the end of each round the worker's account of what it was told
 * must equal the master's. No clock of the master's may ever run backwards. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/utsname.h>
#include <time.h>

#include "paced.h"

enum { CLOCKS = 16, MOST_RANKS = 16, TASKS = 5 };

struct sight {
    int64_t clocks[CLOCKS], polls, ids[3], addresses[2];
    unsigned char random[6][8];
    char host[65], scratch_name[16], uuid[36];
};

static int64_t nanoseconds(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int64_t microseconds(struct timeval time) { return time.tv_sec * 1000000 + time.tv_usec; }

static void read_clocks(int64_t *now) {
    static int64_t before[CLOCKS];
    struct timeval day;
    struct timespec utc, raw;
    struct rusage usage;
    struct tms ticks;
    clockid_t by_pid;
    CHECK(!gettimeofday(&day, NULL) && timespec_get(&utc, TIME_UTC));
    CHECK(!getrusage(RUSAGE_SELF, &usage) && !clock_getcpuclockid(getpid(), &by_pid));
    CHECK(!syscall(SYS_clock_gettime, CLOCK_MONOTONIC_RAW, &raw));
    int64_t elapsed = times(&ticks);
    int64_t readings[CLOCKS] = {
        nanoseconds(CLOCK_REALTIME), nanoseconds(CLOCK_MONOTONIC), nanoseconds(CLOCK_BOOTTIME),
        nanoseconds(CLOCK_PROCESS_CPUTIME_ID), nanoseconds(CLOCK_THREAD_CPUTIME_ID),
        nanoseconds(by_pid), MPI_Wtime() * 1e9, microseconds(day), time(NULL), clock(),
        utc.tv_sec * 1000000000 + utc.tv_nsec, raw.tv_sec * 1000000000 + raw.tv_nsec,
        microseconds(usage.ru_utime), microseconds(usage.ru_stime), elapsed, ticks.tms_utime};
    for (int i = 0; i < CLOCKS; i++) {
        CHECK(readings[i] >= before[i]);
        now[i] = before[i] = readings[i];
    }
}

static void read_file(const char *path, void *into, size_t length) {
    FILE *file = fopen(path, "r");
    CHECK(file && fread(into, 1, length, file) == length && fclose(file) == 0);
}

static void read_randomness(struct sight *sight) {
    static int device = -1;
    if (device < 0) device = open("/dev/urandom", O_RDONLY);
    CHECK(getrandom(sight->random[0], 8, 0) == 8 && getentropy(sight->random[1], 8) == 0);
    CHECK(syscall(SYS_getrandom, sight->random[2], 8, 0) == 8);
    CHECK(read(device, sight->random[3], 8) == 8);
    read_file("/dev/urandom", sight->random[4], 8);
    read_file("/proc/sys/kernel/random/uuid", sight->uuid, sizeof sight->uuid);
    strcpy(sight->scratch_name, "scratch.XXXXXX");
    CHECK(close(mkstemp(sight->scratch_name)) == 0 && unlink(sight->scratch_name) == 0);
}

static volatile sig_atomic_t signals;

static void count_signal(int signal) { signals += signal == SIGUSR1; }

/* Whatever id the process is shown must lead back to it. */
static void use_own_ids(struct sight *sight) {
    char path[64], name[8] = "";
    cpu_set_t cpus;
    int before = signals;
    sight->ids[0] = getpid(), sight->ids[1] = gettid(), sight->ids[2] = getppid();
    CHECK(!kill(getpid(), SIGUSR1) && !raise(SIGUSR1) && !tgkill(getpid(), gettid(), SIGUSR1));
    CHECK(signals == before + 3 && !sched_getaffinity(getpid(), sizeof cpus, &cpus));
    CHECK(!pthread_getaffinity_np(pthread_self(), sizeof cpus, &cpus));
    snprintf(path, sizeof path, "/proc/%d/task/%d/comm", getpid(), gettid());
    read_file(path, name, 7);
    CHECK(strcmp(name, "sources") == 0 && !gethostname(sight->host, sizeof sight->host));
}

static void serve(uint64_t *told) {
    struct sight sight;
    MPI_Status status;
    memset(&sight, 0, sizeof sight);
    for (int found = 0; !found; sight.polls++)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, &status);
    MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
    read_clocks(sight.clocks);
    read_randomness(&sight);
    use_own_ids(&sight);
    sight.addresses[0] = (intptr_t)&sight;
    sight.addresses[1] = (intptr_t)malloc(1 + sight.random[0][0]);
    told[status.MPI_SOURCE] = mixed(told[status.MPI_SOURCE], &sight, sizeof sight);
    MPI_Send(&sight, sizeof sight, MPI_BYTE, status.MPI_SOURCE, 1, MPI_COMM_WORLD);
}

int main(void) {
    uint64_t seed, heard = 0, told[MOST_RANKS] = {0}, accounts[MOST_RANKS];
    CHECK(getrandom(&seed, 8, 0) == 8);
    signal(SIGUSR1, count_signal);
    join();
    state = seed;
    while (next_round()) {
        for (int task = 0; rank == 0 && task < TASKS * (size - 1); task++) serve(told);
        for (int task = 0; rank > 0 && task < TASKS; task++) {
            struct sight sight;
            MPI_Sendrecv(NULL, 0, MPI_BYTE, 0, 0, &sight, sizeof sight, MPI_BYTE, 0, 1,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            heard = mixed(heard, &sight, sizeof sight);
        }
        MPI_Gather(&heard, 1, MPI_UINT64_T, accounts, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
        CHECK(rank > 0 || memcmp(accounts, told, size * sizeof *told) == 0);
        CHECK(getrandom(&seed, 8, 0) == 8);
        state = seed;
    }
    MPI_Finalize();
    return 0;
}
