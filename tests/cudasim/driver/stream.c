#include "stream.h"

#include "capture.h"
#include "context.h"

#include <stdlib.h>
#include <string.h>

enum { STREAMS_MAX = 1 << 16, PRIORITY_GREATEST = -5 };

/* The lowest unused slot is taken first, so a new stream gets a destroyed one's handle. */
static struct CUstream_st streams[STREAMS_MAX];
static size_t streams_end;
/* A thread has one for each context. The id tells whether the slot has gone to another stream
 * since. */
struct own_stream {
    cudaStream_t stream;
    unsigned long long id;
};
static pthread_key_t per_thread_key;
static unsigned long long ids;

_Thread_local bool stream_zero_is_per_thread;

cudaStream_t stream_at(size_t index) {
    return index < streams_end ? &streams[index] : NULL;
}

static cudaStream_t stream_new(enum stream_kind kind, bool is_blocking) {
    size_t index = 0;
    while (index < streams_end && streams[index].kind != STREAM_UNUSED)
        index++;
    if (index == STREAMS_MAX)
        fatal("more than %d streams", STREAMS_MAX);
    streams_end += index == streams_end;
    streams[index] = (struct CUstream_st){
        .kind = kind, .context = context_current(), .is_blocking = is_blocking, .id = ++ids};
    return &streams[index];
}

static void stream_drop(cudaStream_t stream) {
    if (stream->capture)
        capture_abandon(stream);
    op_keep(&stream->last, NULL);
    stream->kind = STREAM_UNUSED;
}

static bool is_alive(struct own_stream own) {
    return own.stream && own.stream->kind == STREAM_PER_THREAD && own.stream->id == own.id;
}

static void drop_per_thread_streams(void *own_streams) {
    const struct own_stream *per_thread = own_streams;
    pthread_mutex_lock(&sim_lock);
    for (size_t i = 0; i < CONTEXTS_MAX; i++)
        if (is_alive(per_thread[i]))
            stream_drop(per_thread[i].stream);
    pthread_mutex_unlock(&sim_lock);
    free(own_streams);
}

static struct own_stream *own_stream_in(CUcontext context) {
    struct own_stream *all = pthread_getspecific(per_thread_key);
    if (!all) {
        all = memset(resize(NULL, CONTEXTS_MAX, sizeof *all), 0, CONTEXTS_MAX * sizeof *all);
        pthread_setspecific(per_thread_key, all);
    }
    return &all[context->index];
}

__attribute__((constructor)) static void watch_thread_exits(void) {
    pthread_key_create(&per_thread_key, drop_per_thread_streams);
}

cudaError_t stream_resolve(cudaStream_t *stream) {
    CUcontext context = context_current();
    if (!*stream)
        *stream = stream_zero_is_per_thread ? cudaStreamPerThread : cudaStreamLegacy;
    if ((*stream == cudaStreamLegacy || *stream == cudaStreamPerThread) && context_check(context))
        return context_check(context);
    if (*stream == cudaStreamLegacy) {
        if (context->legacy.kind == STREAM_UNUSED)
            context->legacy = (struct CUstream_st){
                .kind = STREAM_LEGACY, .context = context, .is_blocking = true, .id = ++ids};
        *stream = &context->legacy;
        return cudaSuccess;
    }
    if (*stream == cudaStreamPerThread) {
        struct own_stream *own = own_stream_in(context);
        if (!is_alive(*own)) {
            own->stream = stream_new(STREAM_PER_THREAD, true);
            own->id = own->stream->id;
        }
        *stream = own->stream;
        return cudaSuccess;
    }
    const uintptr_t offset = (uintptr_t)*stream - (uintptr_t)streams;
    if (offset >= sizeof streams || offset % sizeof *streams || (*stream)->kind != STREAM_CREATED)
        return MISUSE(cudaErrorInvalidResourceHandle, "the stream is destroyed or never existed");
    return cudaSuccess;
}

cudaError_t stream_use(cudaStream_t *stream) {
    const cudaError_t error = stream_resolve(stream);
    if (!error && (*stream)->kind == STREAM_LEGACY &&
        capture_spoil_context((*stream)->context, true))
        return cudaErrorStreamCaptureImplicit;
    return error;
}

/* Goes on from `op` to the next older operation that the legacy stream must wait for and does not
 * already. It searches the queue and not the streams, since a destroyed stream's work counts. */
static struct op *unjoined_blocking_op(struct op *op, CUcontext context) {
    for (; op && !(op->is_legacy && op->context == context); op = op->previous)
        if (op->is_blocking && op->context == context)
            return op;
    return NULL;
}

void stream_submit(cudaStream_t stream, const struct work *work, struct op *also) {
    CUcontext context = stream->context;
    struct op *op = op_new(work, context);
    op->is_legacy = stream->kind == STREAM_LEGACY;
    op->is_blocking = stream->is_blocking;
    op_follow(op, stream->last);
    op_follow(op, also);
    if (op->is_legacy) {
        for (struct op *other = unjoined_blocking_op(queue_newest(), context); other;
             other = unjoined_blocking_op(other->previous, context))
            op_follow(op, other);
    } else if (op->is_blocking) {
        op_follow(op, context->legacy.last);
    }
    op_keep(&stream->last, op);
    op_submit(op);
}

cudaError_t stream_add(cudaStream_t stream, const struct work *work) {
    if (stream->capture)
        return capture_add(stream, work);
    stream_submit(stream, work, NULL);
    return cudaSuccess;
}

void streams_reset(CUcontext context) {
    for (size_t i = 0; i < streams_end; i++)
        if (streams[i].kind != STREAM_UNUSED && streams[i].context == context)
            stream_drop(&streams[i]);
    stream_drop(&context->legacy);
}

unsigned streams_alive(void) {
    unsigned count = 0;
    for (size_t i = 0; i < streams_end; i++)
        count += streams[i].kind == STREAM_CREATED;
    return count;
}

static cudaError_t create(cudaStream_t *stream, unsigned flags) {
    if (!stream || flags > cudaStreamNonBlocking)
        return cudaErrorInvalidValue;
    *stream = stream_new(STREAM_CREATED, flags == cudaStreamDefault);
    return cudaSuccess;
}

CUresult cuStreamCreate(cudaStream_t *pStream, unsigned flags) {
    API(StreamCreateWithFlags, NEEDS_CONTEXT, create(pStream, flags));
}

/* Priorities change no order that a program may rely on, so they are only remembered. */
static cudaError_t get_priority_range(int *least, int *greatest) {
    if (least)
        *least = 0;
    if (greatest)
        *greatest = PRIORITY_GREATEST;
    return cudaSuccess;
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    API(DeviceGetStreamPriorityRange, NEEDS_CONTEXT,
        get_priority_range(leastPriority, greatestPriority));
}

static cudaError_t create_with_priority(cudaStream_t *stream, unsigned flags, int priority) {
    const cudaError_t error = create(stream, flags);
    if (!error && priority < 0)
        (*stream)->priority = priority < PRIORITY_GREATEST ? PRIORITY_GREATEST : priority;
    return error;
}

CUresult cuStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority) {
    API(StreamCreateWithPriority, NEEDS_CONTEXT, create_with_priority(pStream, flags, priority));
}

static cudaError_t get_priority(cudaStream_t stream, int *priority) {
    const cudaError_t error = priority ? stream_resolve(&stream) : cudaErrorInvalidValue;
    if (!error)
        *priority = stream->priority;
    return error;
}

CUresult cuStreamGetPriority(cudaStream_t hStream, int *priority) {
    API(StreamGetPriority, NEEDS_CONTEXT, get_priority(hStream, priority));
}

static cudaError_t destroy(cudaStream_t stream) {
    const cudaError_t error = stream_resolve(&stream);
    if (error)
        return error;
    if (stream->kind != STREAM_CREATED)
        return cudaErrorInvalidResourceHandle;
    if (stream->capture)
        return MISUSE(cudaErrorStreamCaptureUnsupported, "the stream is capturing");
    stream_drop(stream);
    return cudaSuccess;
}

CUresult cuStreamDestroy(cudaStream_t stream) {
    API(StreamDestroy, NEEDS_CONTEXT, destroy(stream));
}

static cudaError_t await(cudaStream_t stream, bool block) {
    cudaError_t error = stream_use(&stream);
    if (!error && stream->capture)
        error = capture_spoil(stream->capture, cudaErrorStreamCaptureUnsupported);
    if (!error)
        error = capture_check_unsafe_call();
    if (error)
        return error;
    const bool lags =
        stream->kind == STREAM_LEGACY && unjoined_blocking_op(queue_newest(), stream->context);
    if (!block)
        return lags || op_is_pending(stream->last) ? cudaErrorNotReady : cudaSuccess;
    if (lags)
        stream_submit(stream, &(struct work){0}, NULL);
    queue_wait(stream->last);
    return sticky_error;
}

CUresult cuStreamQuery(cudaStream_t stream) {
    API(StreamQuery, NEEDS_CONTEXT, await(stream, false));
}

CUresult cuStreamSynchronize(cudaStream_t stream) {
    API(StreamSynchronize, NEEDS_CONTEXT, await(stream, true));
}

static cudaError_t describe(cudaStream_t stream, unsigned long long *id, int *device,
                            unsigned *flags) {
    const cudaError_t error = stream_resolve(&stream);
    if (error)
        return error;
    if (stream->capture && (id || device))
        return capture_spoil(stream->capture, cudaErrorStreamCaptureUnsupported);
    if (id)
        *id = stream->id;
    else if (device)
        *device = stream->context->device;
    else if (flags)
        *flags = stream->is_blocking ? cudaStreamDefault : cudaStreamNonBlocking;
    else
        return cudaErrorInvalidValue;
    return cudaSuccess;
}

CUresult cuStreamGetId(cudaStream_t hStream, unsigned long long *streamId) {
    API(StreamGetId, NEEDS_NO_CAPTURE, describe(hStream, streamId, NULL, NULL));
}

CUresult cuStreamGetFlags(cudaStream_t hStream, unsigned *flags) {
    API(StreamGetFlags, NEEDS_CONTEXT, describe(hStream, NULL, NULL, flags));
}

#if CUDART_VERSION >= 12080
CUresult cuStreamGetDevice(cudaStream_t hStream, int *device) {
    API(StreamGetDevice, NEEDS_CONTEXT, describe(hStream, NULL, device, NULL));
}
#endif

static cudaError_t get_context(cudaStream_t stream, CUcontext *context) {
    const cudaError_t error = stream_resolve(&stream);
    return error ? error : GIVE(context, stream->context);
}

FORM(cuStreamGetCtx, (CUstream stream, CUcontext *context)) {
    API(cuStreamGetCtx, NEEDS_DRIVER, get_context(stream, context));
}

FORM(cuStreamGetCtx_v2, (CUstream stream, CUcontext *context, void **green_context)) {
    if (green_context)
        *green_context = NULL;
    API(cuStreamGetCtx, NEEDS_DRIVER, get_context(stream, context));
}
