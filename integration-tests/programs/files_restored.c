/* Saves its own state, and opens its files again after a restore in each of the usual ways. A second
 * thread rules out snapshots, so that every recovery starts from a checkpoint. */
#include <pthread.h>
#include <undying.h>

#include "paced.h"

static void *idle(void *unused) {
    while (pause()) {}
    return unused;
}

int main(void) {
    pthread_t thread;
    long kept_length = 0;
    CHECK(pthread_create(&thread, NULL, idle, NULL) == 0);
    setvbuf(stdin, NULL, _IONBF, 0);
    join();
    absorb_file(own("input"));
    FILE *from_prologue = fopen(own("prologue"), "w");
    undying_protect("state", &state, sizeof state);
    undying_protect("round", &round_number, sizeof round_number);
    undying_protect("length", &kept_length, sizeof kept_length);
    int restored = undying_restore();
    CHECK(restored >= 0);

    FILE *reopened = fopen(own("reopened"), restored ? "a" : "w");
    FILE *remarked = fopen(own("remarked"), "a");
    FILE *cut_back = fopen(own("cut"), restored ? "r+" : "w");
    if (restored) {
        CHECK(!ftruncate(fileno(cut_back), kept_length) && !fseek(cut_back, kept_length, SEEK_SET));
        emit_file("restores", "a", 1);
        fputs("restored\n", remarked);
    }
    while (next_round()) {
        FILE *files[] = {from_prologue, reopened, remarked, cut_back};
        for (int i = 0; i < 4; i++) emit(files[i], 150);
        emit_file(own("log"), "a", 3);
        emit_file(own("input"), "w", 20);
        absorb_file(own("input"));
        MPI_Barrier(MPI_COMM_WORLD);
        if (round_number % (6 + rank) == 1) {
            kept_length = ftell(cut_back);
            CHECK(undying_checkpoint() == 0);
        }
    }
    MPI_Finalize();
    return 0;
}
