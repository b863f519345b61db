/* Usage: unruly ROUNDS
 *
 * Does much that differs from run to run: wildcard receives, polls, clocks, random numbers and a
 * nonblocking collective. The ranks check that they agree on all of it, and what they print and
 * write does not depend on it. It sleeps for a millisecond a round. */
#include <sys/random.h>
#include <unistd.h>

#include "stepped.h"

/* Rank 0 answers the others in the order in which they come. Returns what this rank saw. */
static uint64_t trade(int round) {
    uint64_t mine, theirs, seen = 0;
    MPI_Status status;
    REQUIRE(getrandom(&mine, sizeof mine, 0) == sizeof mine);
    if (rank > 0) {
        MPI_Ssend(&mine, 1, MPI_UINT64_T, 0, round, MPI_COMM_WORLD);
        MPI_Recv(&theirs, 1, MPI_UINT64_T, 0, round, MPI_COMM_WORLD, &status);
        return mix(mine, theirs);
    }
    for (int others = 1; others < size; others++) {
        MPI_Recv(&theirs, 1, MPI_UINT64_T, MPI_ANY_SOURCE, round, MPI_COMM_WORLD, &status);
        mine = mix(mine, (uint64_t)(1e9 * MPI_Wtime()));
        MPI_Send(&mine, 1, MPI_UINT64_T, status.MPI_SOURCE, round, MPI_COMM_WORLD);
        seen ^= mix(theirs, mine);
    }
    return seen;
}

/* Each trade was seen by two ranks, so all that was ever seen cancels out. */
static void check_agreement(uint64_t history, uint64_t *polls) {
    uint64_t all;
    MPI_Request request;
    MPI_Iallreduce(&history, &all, 1, MPI_UINT64_T, MPI_BXOR, MPI_COMM_WORLD, &request);
    for (int done = 0, tries = 0; !done && tries < 3; tries++, ++*polls) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    REQUIRE(all == 0);
}

/* Reads the count that was saved last, and replaces it by way of a rename. */
static void save(int count) {
    char name[32], draft[40];
    int last = 0;
    sprintf(name, "saved.%d", rank);
    sprintf(draft, "%s.new", name);
    FILE *file = fopen(name, "r");
    if (file) REQUIRE(fscanf(file, "%d", &last) == 1 && fclose(file) == 0);
    REQUIRE(last == count - 1);
    REQUIRE((file = fopen(draft, "w")) != NULL);
    fprintf(file, "%d\n", count);
    REQUIRE(fclose(file) == 0 && rename(draft, name) == 0);
}

int main(int argc, char **argv) {
    char name[32];
    uint64_t history = 0, polls = 0, most;
    join();
    sprintf(name, "trace.%d", rank);
    FILE *trace = fopen(name, "a");
    for (int round = 1; round <= atoi(argv[1]); round++) {
        history ^= trade(round);
        check_agreement(history, &polls);
        fprintf(trace, "round %d\n", round);
        if (round % 25 == 0) {
            /* A replay that polled differently would send another count. */
            MPI_Allreduce(&polls, &most, 1, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
            save(round / 25);
            printf("rank %d round %d\n", rank, round);
            fflush(NULL);
        }
        usleep(1000);
    }
    MPI_Finalize();
    return 0;
}
