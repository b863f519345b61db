/* Usage: strategies_steps STEPS BROADCAST_BYTES
 *
 * Each step has a broadcast, a sum of doubles, and an MPI_Alltoallv whose blocks are small at first and
 * large from step 72 on. It takes checkpoints, and waits for good at step $STOP_AT. */
#include <undying.h>
#include <unistd.h>

#include "check.h"

enum { LARGE = 300, SUMS = 64 };

int main(int argc, char **argv) {
    struct {
        long step;
        double sums[SUMS];
    } state = {0};
    begin();
    int steps = atoi(argv[1]), bytes = atoi(argv[2]);
    unsigned char *data = malloc(bytes + 1);
    undying_protect("state", &state, sizeof state);
    undying_restore();
    for (; state.step < steps; state.step++) {
        int step = state.step, counts[MAX_RANKS], starts[MAX_RANKS];
        static int sent[MAX_RANKS * LARGE], received[MAX_RANKS * LARGE];
        if (step % 10 == 5) undying_checkpoint();
        if (getenv("STOP_AT") && step == atoi(getenv("STOP_AT"))) {
            fprintf(stderr, "rank %d waits\n", rank);
            pause();
        }
        int root = step / 7 % size;
        for (int i = 0; i < bytes && rank == root; i++) data[i] = i % 251 + step;
        MPI_Bcast(data, bytes, MPI_BYTE, root, WORLD);
        for (int i = 0; i < bytes; i += 61) CHECK(data[i] == (unsigned char)(i % 251 + step));

        for (int peer = 0; peer < size; peer++) {
            counts[peer] = step < 72 ? 1 + (rank + peer + step) % 4 : LARGE;
            starts[peer] = peer * LARGE;
            for (int i = 0; i < counts[peer]; i++) sent[starts[peer] + i] = step + 1000 * rank + peer * i;
        }
        MPI_Alltoallv(sent, counts, starts, MPI_INT, received, counts, starts, MPI_INT, WORLD);
        for (int peer = 0; peer < size; peer++) {
            for (int i = 0; i < counts[peer]; i++) CHECK(received[starts[peer] + i] == step + 1000 * peer + rank * i);
        }
        for (int i = 0; i < SUMS; i++) state.sums[i] = state.sums[i] / size + 1.0 / (3 + rank + i * step);
        MPI_Allreduce(MPI_IN_PLACE, state.sums, SUMS, MPI_DOUBLE, MPI_SUM, WORLD);
    }
    printf("rank %d has", rank);
    for (int i = 0; i < SUMS; i++) printf(" %a", state.sums[i]);
    printf("\n");
    MPI_Finalize();
    return 0;
}
