/* Adds a line to its output and to "log.RANK" in each round. If SAVE is set it takes a checkpoint in each,
 * and if COMMAND is, a shell runs that in the second. */
#include <undying.h>

#include "paced.h"

int main(void) {
    join();
    undying_protect("round", &round_number, sizeof round_number);
    CHECK(undying_restore() >= 0);
    while (next_round()) {
        emit_file(own("log"), "a", 1);
        if (getenv("COMMAND") && round_number == 2) CHECK(system(getenv("COMMAND")) == 0);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) fprintf(stderr, "round %d\n", round_number);
        if (getenv("SAVE")) CHECK(undying_checkpoint() == 0);
    }
    MPI_Finalize();
    return 0;
}
