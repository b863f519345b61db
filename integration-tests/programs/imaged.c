/* A stepped job that takes no checkpoints, and checks each round that it still has all that the kernel
 * holds for a process. A wildcard receive and a large message are under way at most MPI calls.
 * With $SOCKET_UNTIL it has a socket open until that round. */
#define _GNU_SOURCE
#include "stepped.h"
#include <fcntl.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, WORDS = 20000, HIGH = 1009 };

static __thread uint64_t per_thread;
static char signal_stack[1 << 16];
static volatile sig_atomic_t handled;
static int ends[2], pair[2], counter, poller, history, twin, input;
static FILE *scratch;
static uint64_t *hidden;

static void on_signal(int signal) {
    char here;
    handled = &here >= signal_stack && &here < signal_stack + sizeof signal_stack ? signal : -1;
}

static void acquire(void) {
    char name[32];
    sprintf(name, "room.%d", rank);
    mkdir(name, 0777);
    input = open("table", O_RDONLY);
    REQUIRE(input >= 0 && chdir(name) == 0);
    umask(027);
    history = open("history", O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    twin = fcntl(history, F_DUPFD, HIGH);
    scratch = tmpfile();
    REQUIRE(pipe(ends) == 0 && socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
    counter = eventfd(0, EFD_NONBLOCK);
    poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, counter, &(struct epoll_event){EPOLLIN, {.u64 = 77}});

    sigaltstack(&(stack_t){signal_stack, 0, sizeof signal_stack}, NULL);
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    raise(SIGUSR2);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {9000, 0}}, NULL);
    fesetround(FE_UPWARD);
    prctl(PR_SET_NAME, "imaged");
    hidden = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void check_signals(void) {
    sigset_t pending;
    struct itimerval timer;
    REQUIRE(raise(SIGUSR1) == 0 && handled == SIGUSR1);
    REQUIRE(kill(getpid(), SIGTERM) == 0 && handled == SIGTERM);
    REQUIRE(sigpending(&pending) == 0 && sigismember(&pending, SIGUSR2));
    REQUIRE(getitimer(ITIMER_REAL, &timer) == 0 && timer.it_value.tv_sec > 8000);
}

static void check_descriptors(uint64_t *state) {
    uint64_t word, first;
    struct epoll_event event;
    REQUIRE(write(ends[1], state, 8) == 8 && read(ends[0], &word, 8) == 8);
    REQUIRE(write(pair[0], &word, 8) == 8 && read(pair[1], &word, 8) == 8 && word == *state);
    REQUIRE(eventfd_write(counter, 1) == 0 && epoll_wait(poller, &event, 1, 0) == 1 && event.data.u64 == 77);
    REQUIRE(eventfd_read(counter, &word) == 0 && word == 1);
    REQUIRE(fcntl(history, F_GETFD) == FD_CLOEXEC && fcntl(twin, F_GETFD) == 0);
    dprintf(rounds % 2 ? history : twin, "%d %016" PRIx64 "\n", rounds, *state);
    REQUIRE(access("history", F_OK) == 0 && umask(027) == 027);

    char byte;
    if (read(input, &byte, 1) == 0) lseek(input, 0, SEEK_SET);
    else *state = mix(*state, byte);
    fwrite(state, 8, 1, scratch);
    fflush(scratch);
    REQUIRE(pread(fileno(scratch), &first, 8, rounds / 2 * 8) == 8);
    *state = mix(*state, first);
}

static uint64_t descend(int pages) {
    volatile char frame[PAGE];
    frame[0] = pages;
    return pages == 0 ? 0 : descend(pages - 1) + frame[0];
}

static void check_memory(uint64_t *state) {
    static uint64_t *last;
    uint64_t *block = malloc(5 * PAGE);
    REQUIRE((char *)block < (char *)sbrk(0));
    mprotect(hidden, PAGE, PROT_READ | PROT_WRITE);
    *state = mix(*state, *hidden + per_thread + (last ? *last : 0) + descend(rounds < 1500 ? rounds : 1500));
    *(last = block) = *hidden = per_thread = *state;
    mprotect(hidden, PAGE, PROT_NONE);
    REQUIRE(fegetround() == FE_UPWARD);

    /* libc reads this from where the kernel has been told to write it. */
    cpu_set_t all, one;
    sched_getaffinity(0, sizeof all, &all);
    for (int cpu = 0, tried = 0; cpu < CPU_SETSIZE && tried < 2 && rounds % 4 == 0; cpu++) {
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        if (sched_setaffinity(0, sizeof one, &one) == 0 && ++tried) REQUIRE(sched_getcpu() == cpu);
    }
    sched_setaffinity(0, sizeof all, &all);
}

static void *echo(void *word) { return word; }

static void check_offspring(void) {
    int status;
    pid_t child = fork();
    if (child == 0) _exit(7);
    REQUIRE(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
    pthread_t thread;
    void *answer;
    REQUIRE(pthread_create(&thread, NULL, echo, &status) == 0 && pthread_join(thread, &answer) == 0 && answer == &status);
}

int main(void) {
    static uint64_t out[WORDS], in[WORDS];
    join();
    acquire();
    int until = getenv("SOCKET_UNTIL") ? atoi(getenv("SOCKET_UNTIL")) : 0;
    int unconnected = until && rank == 1 ? socket(AF_UNIX, SOCK_STREAM, 0) : -1;
    uint64_t state = rank;
    double time = MPI_Wtime();
    pid_t pid = getpid();
    for (int goes_on = 1; goes_on;) {
        MPI_Request request;
        MPI_Irecv(in, WORDS, MPI_UINT64_T, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
        check_signals();
        check_descriptors(&state);
        check_memory(&state);
        if (rounds == until) close(unconnected);
        for (int i = 0; i < WORDS; i++) out[i] = mix(state, i);
        MPI_Send(out, WORDS, MPI_UINT64_T, (rank + 1) % size, 0, MPI_COMM_WORLD);
        goes_on = next_round(&state);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < WORDS; i++) state = mix(state, in[i]);
        double before = time;
        REQUIRE((time = MPI_Wtime()) >= before && time < before + 1000 && getpid() == pid);
        printf("rank %d round %d state %016" PRIx64 "\n", rank, rounds, state);
    }
    check_offspring();
    MPI_Finalize();
    return 0;
}
