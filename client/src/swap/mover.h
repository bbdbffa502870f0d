/* The private streams on which a GPU's pieces are copied. Under the engine's lock. */
#pragma once

#include "client/src/gpu/swap.h"

/* One copies while the piece before is unmapped. */
enum { LANES = 2 };

struct mover {
    int device;
    gpu_context context;
    gpu_stream streams[LANES];
    /* What was started in an earlier round may never have run: a wait has failed, or the context
     * has ended. */
    uint64_t round;
    bool is_busy[LANES]; /* work may be pending there */

    /* For digests.c, in this context. */
    enum { KERNEL_UNTRIED, KERNEL_SOUND, KERNEL_FAILED } kernel_state;
    gpu_kernel kernel;
    char *pinned;
};

/* Enters a scope, which the caller leaves even after a failure. Only with `may_make` is a context
 * made. */
int mover_enter(struct mover **mover, struct gpu_scope *scope, int device, bool may_make);
/* For work that is about to be started. */
gpu_stream mover_stream(struct mover *mover, unsigned lane);
int mover_wait(struct mover *mover, unsigned lane);
/* Waits for all its work, if it has any. It needs no scope. */
int mover_drain(int device);
/* For a GPU that has no piece left: gives the caller the pinned memory to free, or NULL. */
void *mover_retire(int device, gpu_context *context);
void movers_after_fork(void);
