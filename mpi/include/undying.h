/* Undying's own calls. docs/checkpoints.md, docs/extensions.md and docs/strategies.md describe them. */
#ifndef UNDYING_H
#define UNDYING_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each call returns one of these when it fails, and says why on standard error. */
#define UNDYING_ERR_ARGUMENT (-1) /* a null pointer, a bad handle or rank, or a name that is not text */
#define UNDYING_ERR_ORDER (-2)    /* the call comes too early or too late */
#define UNDYING_ERR_BUSY (-3)     /* a request is active, or a handle made after the prologue is live */
#define UNDYING_ERR_STORAGE (-4)  /* the checkpoint could not be written */

/* Makes `bytes` bytes at `data` part of every checkpoint. Using a name again moves it. */
int undying_protect(const char *name, void *data, size_t bytes);

/* The same for data whose size changes. A checkpoint saves the `*bytes` bytes at `*data`. A restore sets both, to new
 * memory from malloc, and does not free the old. */
int undying_protect_resizable(const char *name, void **data, size_t *bytes);

/* Ends the prologue. Returns 1 if the protected data was restored from a checkpoint, else 0. */
int undying_restore(void);

/* Saves the protected data. It is local to the rank: there is no barrier. */
int undying_checkpoint(void);

/* Engines, brackets and streams. Every rank of the communicator creates and frees each, in the order of its
 * collectives. Freeing drains, and so does MPI_Finalize. No handle is zero. */
typedef int undying_engine, undying_brackets, undying_stream;

/* `data` is aligned to 8 bytes, and null if there is none. It is the library's, and lasts until the next receive or
 * read on the same handle. */
typedef struct {
    int source;
    const void *data;
    size_t bytes;
} undying_message;

/* `data` lasts until the callback returns. */
typedef struct {
    int source;
    uint64_t id;
    const void *data;
    size_t bytes;
} undying_proposal;

/* Each rank votes once on every proposal, with nonzero for yes, and is then told once how it ended. Any callback may
 * be null; a null `vote` says yes. Those of all engines run inside the calls that are marked "Serves". */
typedef struct {
    int (*vote)(const undying_proposal *proposal, void *context);
    void (*approved)(const undying_proposal *proposal, void *context);
    void (*rejected)(const undying_proposal *proposal, void *context);
    void *context;
} undying_voter;

/* `radix` is that of the trees that relay, or 0 for the default. `voter` is copied, and may be null. */
int undying_engine_create(MPI_Comm comm, int radix, const undying_voter *voter, undying_engine *engine);

/* Sends to every other rank's mailbox. It never waits. */
int undying_engine_broadcast(undying_engine engine, const void *data, size_t bytes);

/* Serves. Returns 1 with the next message of some origin, or 0 if there is none and `wait` is zero or the engine is
 * drained. */
int undying_engine_receive(undying_engine engine, int wait, undying_message *message);

/* Serves. `id` must differ from those of this rank's open proposals. */
int undying_engine_propose(undying_engine engine, uint64_t id, const void *data, size_t bytes);

/* Serves. Returns how this rank's proposal stands; once it has returned a decision, it forgets the id. */
int undying_engine_decision(undying_engine engine, uint64_t id, int wait);
#define UNDYING_OPEN 0 /* only if `wait` is zero */
#define UNDYING_APPROVED 1
#define UNDYING_REJECTED 2

/* Serves, and does nothing else. It never waits. */
int undying_progress(void);

/* Serves until every rank drains too, all mail is in the mailbox, and all decisions are carried out. */
int undying_engine_drain(undying_engine engine);
int undying_engine_free(undying_engine *engine);

#define UNDYING_ROUTE_AUTO 0
#define UNDYING_ROUTE_DIRECT 1 /* a bundle for each receiver */
#define UNDYING_ROUTE_MESH 2   /* two hops, among about 2 sqrt(p) ranks */

int undying_brackets_create(MPI_Comm comm, int routing, undying_brackets *brackets);

/* Begins the next iteration. They count from 0, and earlier ones may still be open. */
int undying_brackets_begin(undying_brackets brackets, uint64_t *iteration);
int undying_brackets_send(undying_brackets brackets, uint64_t iteration, int dest, const void *data, size_t bytes);

/* Says that this rank will send no more in the iteration, so that others can end it. It never waits. */
int undying_brackets_seal(undying_brackets brackets, uint64_t iteration);

/* Seals, and serves until all that was sent to this rank in the iteration is here. */
int undying_brackets_end(undying_brackets brackets, uint64_t iteration);

/* Gives up to `room` messages of an iteration that has ended, by source and then as they were sent, and returns how
 * many. When it returns 0, the iteration is forgotten. */
int undying_brackets_read(undying_brackets brackets, uint64_t iteration, undying_message messages[], int room);
int undying_brackets_free(undying_brackets *brackets);

int undying_stream_create(MPI_Comm comm, int routing, undying_stream *stream);

/* The message leaves when its bundle is full, or before this rank next waits. */
int undying_stream_send(undying_stream stream, int dest, const void *data, size_t bytes);
int undying_stream_flush(undying_stream stream);

/* Serves, and returns as undying_engine_receive does. */
int undying_stream_receive(undying_stream stream, int wait, undying_message *message);

/* Serves until every rank drains too, and all that was sent to this rank can be received. */
int undying_stream_drain(undying_stream stream);
int undying_stream_free(undying_stream *stream);

/* Sections. These two report errors as MPI's calls do, through the error handler of `comm`. */

/* Makes a communicator of the listed ranks of `comm`, in that order, without waiting for any of them.
 * A rank that is not listed need not call it, and gets MPI_COMM_NULL if it does. `info` may name
 * strategies; by default a broadcast is logged once. MPI_Comm_free ends it. */
int undying_section(MPI_Comm comm, int nranks, const int ranks[], int tag, MPI_Info info,
                    MPI_Comm *section);

/* Like an MPI_Send to each of the listed ranks, but a large payload is logged once. */
int undying_multicast(const void *buf, int count, MPI_Datatype datatype, int nranks,
                      const int ranks[], int tag, MPI_Comm comm);

#ifdef __cplusplus
}
#endif

#endif
