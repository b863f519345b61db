/* Sleeps until a moment that it works out from the clock. In a replay the reading is old, and the wait
 * must still be as long as the program meant. /proc/uptime is read by another thread, so it is real. */
#include <pthread.h>
#include <time.h>

#include "paced.h"

static void *read_uptime(void *seconds) {
    FILE *file = fopen("/proc/uptime", "r");
    CHECK(file && fscanf(file, "%lf", (double *)seconds) == 1 && fclose(file) == 0);
    return NULL;
}

static double uptime(void) {
    pthread_t thread;
    double seconds;
    CHECK(!pthread_create(&thread, NULL, read_uptime, &seconds) && !pthread_join(thread, NULL));
    return seconds;
}

int main(void) {
    join();
    while (next_round()) {
        struct timespec moment;
        double before = uptime();
        clock_gettime(CLOCK_MONOTONIC, &moment);
        moment.tv_sec += (moment.tv_nsec += 50000000) / 1000000000;
        moment.tv_nsec %= 1000000000;
        CHECK(!clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &moment, NULL));
        CHECK(uptime() - before > 0.03);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
