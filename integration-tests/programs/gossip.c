/* Each round, every rank takes its peers' messages with wildcards, polls, and reads the clock. All of
 * that goes into a history, which it tells its peers and prints. A rank that comes back with another
 * history than it had told of has left orphans, and a peer or the launcher notices. The lines that
 * start with "rank" do not depend on timing. */
#include <string.h>
#include <undying.h>

#include "stepped.h"

enum { EXCHANGES = 12, MOST_WORDS = 9000, MOST_RANKS = 64 };

static struct {
    uint64_t state, history, told, heard[MOST_RANKS];
    int rounds;
} self;

static void take(uint64_t *sum, int tag, int polls) {
    static uint64_t in[MOST_WORDS];
    MPI_Request request;
    MPI_Status status;
    int done = 0, words;
    MPI_Irecv(in, MOST_WORDS, MPI_UINT64_T, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &request);
    for (int poll = 0; poll < polls && !done; poll++) {
        MPI_Test(&request, &done, &status);
        self.history = mix(self.history, done);
    }
    if (!done) MPI_Wait(&request, &status);
    MPI_Get_count(&status, MPI_UINT64_T, &words);
    REQUIRE(in[0] == self.heard[status.MPI_SOURCE]);
    self.heard[status.MPI_SOURCE] = in[1];
    self.history = mix(mix(self.history, status.MPI_SOURCE), in[1]);
    self.history = mix(self.history, (uint64_t)(MPI_Wtime() * 1e9));
    for (int word = 2; word < words; word++) *sum += in[word];
}

static void exchange(int tag) {
    static uint64_t out[MOST_WORDS];
    int words = tag % 6 == 5 ? MOST_WORDS : 3 + tag;
    uint64_t sum = 0, all;
    out[0] = self.told;
    out[1] = self.told = self.history;
    for (int word = 2; word < words; word++) out[word] = mix(self.state, word);
    for (int peer = 0; peer < size; peer++)
        if (peer != rank) MPI_Bsend(out, words, MPI_UINT64_T, peer, tag, MPI_COMM_WORLD);
    for (int peer = 1; peer < size; peer++) take(&sum, tag, tag % 3 * 4);
    MPI_Allreduce(&sum, &all, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    self.state = mix(mix(self.state, sum), all);
}

int main(void) {
    static char room[2 * MOST_RANKS * (MOST_WORDS * 8 + MPI_BSEND_OVERHEAD)];
    join();
    REQUIRE(size <= MOST_RANKS);
    MPI_Buffer_attach(room, sizeof room);
    self.state = rank + 1;
    exchange(0);
#ifdef SAVES
    REQUIRE(undying_protect("self", &self, sizeof self) == 0);
    REQUIRE(undying_restore() >= 0);
    rounds = self.rounds;
#endif
    while (next_round(&self.state)) {
        for (int tag = 0; tag < EXCHANGES; tag++) exchange(tag);
        printf("rank %d round %d state %016" PRIx64 "\n", rank, rounds, self.state);
        printf("history of %d: %016" PRIx64 "\n", rank, self.history);
        self.rounds = rounds;
#ifdef SAVES
        if (rounds % 7 == 0) REQUIRE(undying_checkpoint() == 0);
#endif
    }
    MPI_Finalize();
    return 0;
}
