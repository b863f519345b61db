/* Undying's own calls. docs/checkpoints.md describes them. */
#ifndef UNDYING_H
#define UNDYING_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each call returns one of these when it fails, and says why on standard error. */
#define UNDYING_ERR_ARGUMENT (-1) /* a null pointer, or a name that is not text */
#define UNDYING_ERR_ORDER (-2)    /* the call comes too early or too late */
#define UNDYING_ERR_BUSY (-3)     /* a request is active, or a handle made after the prologue is live */
#define UNDYING_ERR_STORAGE (-4)  /* the checkpoint could not be written */

/* Makes `bytes` bytes at `data` part of every checkpoint. Using a name again moves it. */
int undying_protect(const char *name, void *data, size_t bytes);

/* Ends the prologue. Returns 1 if the protected data was restored from a checkpoint, else 0. */
int undying_restore(void);

/* Saves the protected data. It is local to the rank: there is no barrier. */
int undying_checkpoint(void);

#ifdef __cplusplus
}
#endif

#endif
