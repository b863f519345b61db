/* The ways in which programs use files, through C's stdio. Each rank needs a file "input.RANK". */
#include "paced.h"

int main(void) {
    join();
    FILE *trace = fopen(own("trace"), "w"), *scratch = tmpfile();
    while (next_round()) {
        emit(trace, 40);
        emit_file(own("log"), "a", 3);

        emit_file(own("restart"), "w", 500 - state % 400);
        absorb_file(own("restart"));

        emit_file(own("draft"), "w", 300);
        CHECK(rename(own("draft"), own("latest")) == 0);

        emit_file(own("lock"), "wx", 1);
        CHECK(!fopen(own("lock"), "wx"));
        CHECK(remove(own("lock")) == 0);
        CHECK(!fopen(own("lock"), "r"));

        absorb_file(own("input"));
        if (round_number % 8 == 0) emit_file(own("input"), "w", 20);

        emit(scratch, 2);
        rewind(scratch);
        absorb_stream(scratch);

        emit_file(own("mail"), "w", 30);
        MPI_Barrier(MPI_COMM_WORLD);
        absorb_file(of_rank("mail", (rank + 1) % size));
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
