#include "stream.h"

#include "capture.h"
#include "device.h"

enum { STREAMS_MAX = 1 << 16, PRIORITY_GREATEST = -5 };

/* The lowest unused slot is taken first, so a new stream gets a destroyed one's handle. */
static struct CUstream_st streams[STREAMS_MAX];
static size_t streams_end;
static struct CUstream_st legacy[DEVICES_MAX];
static _Thread_local cudaStream_t per_thread[DEVICES_MAX];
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
        .kind = kind, .device = device_current(), .is_blocking = is_blocking, .id = ++ids};
    return &streams[index];
}

static void stream_drop(cudaStream_t stream) {
    if (stream->capture)
        capture_abandon(stream);
    op_keep(&stream->last, NULL);
    stream->kind = STREAM_UNUSED;
}

static void drop_per_thread_streams(void *unused) {
    (void)unused;
    pthread_mutex_lock(&sim_lock);
    for (size_t device = 0; device < DEVICES_MAX; device++) {
        if (per_thread[device])
            stream_drop(per_thread[device]);
        per_thread[device] = NULL;
    }
    pthread_mutex_unlock(&sim_lock);
}

__attribute__((constructor)) static void watch_thread_exits(void) {
    pthread_key_create(&per_thread_key, drop_per_thread_streams);
}

cudaError_t stream_resolve(cudaStream_t *stream) {
    const int device = device_current();
    if (!*stream)
        *stream = stream_zero_is_per_thread ? cudaStreamPerThread : cudaStreamLegacy;
    if (*stream == cudaStreamLegacy) {
        if (!legacy[device].id)
            legacy[device] = (struct CUstream_st){
                .kind = STREAM_LEGACY, .device = device, .is_blocking = true, .id = ++ids};
        *stream = &legacy[device];
        return cudaSuccess;
    }
    if (*stream == cudaStreamPerThread) {
        if (!per_thread[device]) {
            per_thread[device] = stream_new(STREAM_PER_THREAD, true);
            pthread_setspecific(per_thread_key, per_thread);
        }
        *stream = per_thread[device];
        return cudaSuccess;
    }
    const uintptr_t offset = (uintptr_t)*stream - (uintptr_t)streams;
    if (offset >= sizeof streams || offset % sizeof *streams || (*stream)->kind != STREAM_CREATED)
        return MISUSE(cudaErrorInvalidResourceHandle, "the stream is destroyed or never existed");
    return cudaSuccess;
}

cudaError_t stream_use(cudaStream_t *stream) {
    const cudaError_t error = stream_resolve(stream);
    if (!error && (*stream)->kind == STREAM_LEGACY && capture_spoil_device((*stream)->device, true))
        return cudaErrorStreamCaptureImplicit;
    return error;
}

/* Goes on from `op` to the next older operation that the legacy stream must wait for and does not
 * already. It searches the queue and not the streams, since a destroyed stream's work counts. */
static struct op *unjoined_blocking_op(struct op *op, int device) {
    for (; op && !(op->is_legacy && op->device == device); op = op->previous)
        if (op->is_blocking && op->device == device)
            return op;
    return NULL;
}

void stream_submit(cudaStream_t stream, const struct work *work, struct op *also) {
    const int device = stream->device;
    struct op *op = op_new(work, device);
    op->is_legacy = stream->kind == STREAM_LEGACY;
    op->is_blocking = stream->is_blocking;
    op_follow(op, stream->last);
    op_follow(op, also);
    if (op->is_legacy) {
        for (struct op *other = unjoined_blocking_op(queue_newest(), device); other;
             other = unjoined_blocking_op(other->previous, device))
            op_follow(op, other);
    } else if (op->is_blocking) {
        op_follow(op, legacy[device].last);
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

void streams_reset(int device) {
    for (size_t i = 0; i < streams_end; i++)
        if (streams[i].kind == STREAM_CREATED && streams[i].device == device)
            stream_drop(&streams[i]);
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

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
    API(StreamCreate, NEEDS_CONTEXT, create(pStream, cudaStreamDefault));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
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

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    API(DeviceGetStreamPriorityRange, NEEDS_CONTEXT,
        get_priority_range(leastPriority, greatestPriority));
}

static cudaError_t create_with_priority(cudaStream_t *stream, unsigned flags, int priority) {
    const cudaError_t error = create(stream, flags);
    if (!error && priority < 0)
        (*stream)->priority = priority < PRIORITY_GREATEST ? PRIORITY_GREATEST : priority;
    return error;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority) {
    API(StreamCreateWithPriority, NEEDS_CONTEXT, create_with_priority(pStream, flags, priority));
}

static cudaError_t get_priority(cudaStream_t stream, int *priority) {
    const cudaError_t error = priority ? stream_resolve(&stream) : cudaErrorInvalidValue;
    if (!error)
        *priority = stream->priority;
    return error;
}

cudaError_t cudaStreamGetPriority(cudaStream_t hStream, int *priority) {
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

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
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
        stream->kind == STREAM_LEGACY && unjoined_blocking_op(queue_newest(), stream->device);
    if (!block)
        return lags || op_is_pending(stream->last) ? cudaErrorNotReady : cudaSuccess;
    if (lags)
        stream_submit(stream, &(struct work){0}, NULL);
    queue_wait(stream->last);
    return sticky_error;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    API(StreamQuery, NEEDS_CONTEXT, await(stream, false));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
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
        *device = stream->device;
    else if (flags)
        *flags = stream->is_blocking ? cudaStreamDefault : cudaStreamNonBlocking;
    else
        return cudaErrorInvalidValue;
    return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long *streamId) {
    API(StreamGetId, NEEDS_NO_CAPTURE, describe(hStream, streamId, NULL, NULL));
}

cudaError_t cudaStreamGetFlags(cudaStream_t hStream, unsigned *flags) {
    API(StreamGetFlags, NEEDS_CONTEXT, describe(hStream, NULL, NULL, flags));
}

#if CUDART_VERSION >= 12080
cudaError_t cudaStreamGetDevice(cudaStream_t hStream, int *device) {
    API(StreamGetDevice, NEEDS_CONTEXT, describe(hStream, NULL, device, NULL));
}
#endif
