/* Events that tell when the work that has been submitted so far is over. A capture is never spoilt,
 * and a context that has ended has no work. */
#pragma once

#include <stdint.h>

#include "client/shim/context.h"

/* Zeroed, it is over. */
struct drain {
    struct drain_event *events;
};

/* Follows all work of the context, or with NULL of the process. While any capture is under way it
 * returns CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED. */
CUresult drain_begin(struct drain *drain, const struct context *context);
/* Follows a stream of that context, which is not being captured. */
CUresult drain_begin_on(struct drain *drain, const struct context *context, CUstream stream);
/* These give CUDA_ERROR_NOT_READY while it is not over, and a kernel's fault if there was one. */
CUresult drain_query(struct drain *drain);
CUresult drain_wait(struct drain *drain, uint64_t deadline_ms);
void drain_drop(struct drain *drain);

/* For a loop that polls: the pause grows with the round. */
void poll_pause(unsigned round);
