/* Computes with OpenMP threads, which read the clock, and does what is hardest on a process whose
 * system calls are trapped: blocks every signal, takes SIGSYS, and cancels a waiting thread. */
#include <omp.h>
#include <pthread.h>
#include <signal.h>

#include "paced.h"

static volatile sig_atomic_t handled;

static void handle(int signal) { handled += getpid() > 0 && signal != 0; }

static void use_signals(void) {
    struct sigaction action = {.sa_handler = handle};
    sigset_t all, before;
    sigfillset(&action.sa_mask);
    sigfillset(&all);
    handled = 0;
    CHECK(!sigaction(SIGUSR1, &action, NULL) && !sigaction(SIGSYS, &action, NULL) && !raise(SIGSYS));
    CHECK(!pthread_sigmask(SIG_SETMASK, &all, &before) && !raise(SIGUSR1) && handled == 1);
    sigdelset(&all, SIGUSR1);
    CHECK(sigsuspend(&all) < 0 && handled == 2 && !pthread_sigmask(SIG_SETMASK, &before, NULL));
}

static void note_cleanup(int **flag) { **flag = 1; }

/* With -fexceptions the cleanup runs only if the cancellation can unwind the stack. */
static void *wait_for_ever(void *cleaned) {
    __attribute__((cleanup(note_cleanup))) int *flag = cleaned;
    while (flag) pause();
    return NULL;
}

static void cancel_a_thread(void) {
    pthread_t thread;
    int cleaned = 0;
    CHECK(!pthread_create(&thread, NULL, wait_for_ever, &cleaned));
    usleep(200);
    CHECK(!pthread_cancel(thread) && !pthread_join(thread, NULL) && cleaned);
}

int main(void) {
    join();
    pid_t pid = getpid();
    while (next_round()) {
        uint64_t sum = 0;
#pragma omp parallel for num_threads(3) schedule(dynamic) reduction(+ : sum)
        for (int i = 0; i < 100; i++) {
            CHECK(omp_get_wtime() > 0 && getpid() == pid);
            sum += mixed(state, &i, sizeof i);
        }
        use_signals();
        cancel_a_thread();
        MPI_Allreduce(&sum, &state, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
        emit_file(own("log"), "a", 1);
    }
    MPI_Finalize();
    return 0;
}
