/* Usage: until_told [ROUNDS]
 *
 * Does that many rounds, or else slow ones until there is a file named `enough`. Each rank keeps a
 * history, and rank 0 ends by saying how many rounds there were. */
#include "stepped.h"
#include <unistd.h>

int main(int argc, char **argv) {
    char name[32];
    join();
    sprintf(name, "history.%d", rank);
    FILE *history = fopen(name, "w");
    uint64_t state = rank, other;
    for (int is_over = 0; !is_over;) {
        MPI_Sendrecv(&state, 1, MPI_UINT64_T, (rank + 1) % size, 0, &other, 1, MPI_UINT64_T, MPI_ANY_SOURCE, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        state = mix(mix(state, other), ++rounds);
        fprintf(history, "%016" PRIx64 "\n", state);
        printf("rank %d round %d state %016" PRIx64 "\n", rank, rounds, state);
        if (argc == 1) usleep(50000);
        if (rank == 0) is_over = argc > 1 ? rounds == atoi(argv[1]) : access("enough", F_OK) == 0;
        MPI_Bcast(&is_over, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    fclose(history);
    if (rank == 0) printf("rounds: %d\n", rounds);
    MPI_Finalize();
    return 0;
}
