/* A stepped job with a prologue, which takes a checkpoint of its own whenever its input has a '!'. */
#include "stepped.h"
#include <undying.h>

int main(void) {
    uint64_t state, seed;
    join();
    state = rank + 1;
    MPI_Allreduce(&state, &seed, 1, MPI_UINT64_T, MPI_PROD, MPI_COMM_WORLD);
    undying_protect("state", &state, sizeof state);
    undying_protect("rounds", &rounds, sizeof rounds);
    REQUIRE(undying_restore() >= 0);
    while (next_round(&state)) {
        state = mix(state, seed);
        printf("rank %d round %d state %016" PRIx64 "\n", rank, rounds, state);
        if (last_byte == '!') REQUIRE(undying_checkpoint() == 0);
    }
    MPI_Finalize();
    return 0;
}
