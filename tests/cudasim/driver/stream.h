/* Streams, and the order that they put on operations. */
#pragma once

#include "queue.h"

enum stream_kind { STREAM_UNUSED, STREAM_CREATED, STREAM_LEGACY, STREAM_PER_THREAD };

/* CUDA's headers leave this type, which cudaStream_t points to, for the driver to define. */
struct CUstream_st {
    enum stream_kind kind;
    CUcontext context;
    bool is_blocking;
    int priority;
    unsigned long long id;
    struct op *last;
    struct capture *capture;
    size_t last_node; /* while capturing */
};

/* Set for the length of a _ptsz or _ptds call. */
extern _Thread_local bool stream_zero_is_per_thread;

/* Replaces a default stream's handle by the stream itself, and refuses a destroyed one. */
cudaError_t stream_resolve(cudaStream_t *stream);
/* The same for a call that queues or awaits work, which a capture can forbid. */
cudaError_t stream_use(cudaStream_t *stream);
/* Submits work to a stream that is not capturing, after `also` too unless that is NULL. */
void stream_submit(cudaStream_t stream, const struct work *work, struct op *also);
/* Submits the work, or captures it. */
cudaError_t stream_add(cudaStream_t stream, const struct work *work);

/* The streams that can capture, unused slots included. NULL past the last. */
cudaStream_t stream_at(size_t index);
void streams_reset(CUcontext context);
unsigned streams_alive(void);
