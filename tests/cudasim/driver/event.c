#include "event.h"

#include "capture.h"
#include "context.h"
#include "settings.h"

#include <string.h>

enum { EVENTS_MAX = 1 << 18, IPC_EVENTS_MAX = 1000, POLL_US = 200 };

struct CUevent_st {
    bool is_alive, is_timed;
    CUcontext context;
    struct op *last;               /* the last record by this process */
    uint64_t last_serial;          /* and its number, for an IPC event */
    unsigned long long capture_id; /* not 0 if that record was captured */
    size_t capture_node;
    struct ref shared; /* IPC events only */
    cudaEvent_t next_unused;
};

/* The handle destroyed last is the next one given out. */
static struct CUevent_st events[EVENTS_MAX];
static cudaEvent_t unused;
static size_t events_end;
static unsigned alive, exported;

unsigned events_alive(void) {
    return alive;
}

static cudaEvent_t event_new(struct ref shared) {
    cudaEvent_t event = unused;
    if (event)
        unused = event->next_unused;
    else if (events_end < EVENTS_MAX)
        event = &events[events_end++];
    else
        fatal("more than %d events", EVENTS_MAX);
    *event = (struct CUevent_st){.is_alive = true, .context = context_current(), .shared = shared};
    alive++;
    return event;
}

static void event_drop(cudaEvent_t event) {
    if (ref_owner(event->shared) == node_self()) {
        record_drop(TABLE_EVENTS, event->shared);
        exported--;
    }
    op_keep(&event->last, NULL);
    *event = (struct CUevent_st){.next_unused = unused};
    unused = event;
    alive--;
}

void events_reset(CUcontext context) {
    for (size_t i = 0; i < events_end; i++)
        if (events[i].is_alive && events[i].context == context)
            event_drop(&events[i]);
}

/* *shared becomes NULL unless it is an IPC event. */
static cudaError_t check(cudaEvent_t event, struct record **shared) {
    if (!event)
        return cudaErrorInvalidResourceHandle;
    const uintptr_t offset = (uintptr_t)event - (uintptr_t)events;
    if (offset >= sizeof events || offset % sizeof *events || !event->is_alive)
        return MISUSE(cudaErrorInvalidResourceHandle, "the event is destroyed or never existed");
    *shared = record_find(TABLE_EVENTS, event->shared);
    if (event->shared.tag && !*shared)
        return MISUSE(cudaErrorInvalidResourceHandle, "the exporter has destroyed the event");
    return cudaSuccess;
}

static cudaError_t create(cudaEvent_t *event, unsigned flags) {
    const unsigned known = cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess;
    const bool is_ipc = flags & cudaEventInterprocess;
    if (!event || flags & ~known || (is_ipc && !(flags & cudaEventDisableTiming)))
        return cudaErrorInvalidValue;
    if (is_ipc && exported == IPC_EVENTS_MAX)
        return cudaErrorMemoryAllocation;
    exported += is_ipc;
    *event = event_new(is_ipc ? record_add(TABLE_EVENTS, (uint64_t[RECORD_FIELDS]){0})
                              : (struct ref){0});
    (*event)->is_timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

CUresult cuEventCreate(cudaEvent_t *event, unsigned flags) {
    API(EventCreateWithFlags, NEEDS_NO_CAPTURE_IF_STRICT, create(event, flags));
}

static cudaError_t destroy(cudaEvent_t event) {
    struct record *shared;
    const cudaError_t error = check(event, &shared);
    if (!error)
        event_drop(event);
    return error;
}

CUresult cuEventDestroy(cudaEvent_t event) {
    API(EventDestroy, NEEDS_NO_CAPTURE_IF_STRICT, destroy(event));
}

/* Record numbers rise across the node, so a late store cannot complete the slot's next event. */
static bool run_ipc_record(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    struct record *shared = record_find(TABLE_EVENTS, work->event.ref);
    if (!shared)
        return true;
    _Atomic uint64_t *completed = &shared->fields[EVENT_COMPLETED];
    uint64_t seen = *completed;
    while (seen < work->event.serial &&
           !atomic_compare_exchange_weak(completed, &seen, work->event.serial)) {
    }
    return true;
}

enum peer_state { PEER_PENDING, PEER_COMPLETE, PEER_DIED };

static enum peer_state peer_state(struct ref ref, uint64_t serial, uint32_t recorder) {
    struct record *shared = record_find(TABLE_EVENTS, ref);
    if (!shared || shared->fields[EVENT_COMPLETED] >= serial)
        return PEER_COMPLETE;
    if (node_is_alive(recorder))
        return PEER_PENDING;
    /* It may have completed the event between those two looks. */
    return shared->fields[EVENT_COMPLETED] >= serial ? PEER_COMPLETE : PEER_DIED;
}

/* The number of the last record if that went through another copy of the event, else 0. */
static uint64_t peer_record(cudaEvent_t event, struct record *shared) {
    const uint64_t serial = shared ? shared->fields[EVENT_RECORDED] : 0;
    return serial == event->last_serial ? 0 : serial;
}

static uint32_t recorder_of(struct record *shared) {
    return (uint32_t)shared->fields[EVENT_RECORDER];
}

static bool run_peer_wait(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    const enum peer_state state =
        peer_state(work->event.ref, work->event.serial, work->event.recorder);
    if (state == PEER_DIED)
        violation("%s: the last recorder died, so the stream would wait for ever", work->name);
    return state != PEER_PENDING;
}

/* Makes the stream wait for the event's last record, whichever process made it. */
static void follow(cudaStream_t stream, cudaEvent_t event, struct record *shared) {
    const uint64_t serial = peer_record(event, shared);
    if (serial && shared->fields[EVENT_COMPLETED] < serial)
        stream_submit(stream,
                      &(struct work){.name = api_name(),
                                     .run = run_peer_wait,
                                     .awaits_peer = true,
                                     .event = {event->shared, serial, recorder_of(shared)}},
                      NULL);
    else if (!serial && event->last)
        stream_submit(stream, &(struct work){0}, event->last);
}

static cudaError_t record_captured(cudaEvent_t event, cudaStream_t stream) {
    if (event->shared.tag)
        return capture_spoil(stream->capture, cudaErrorStreamCaptureUnsupported);
    if (stream->capture->is_spoiled)
        return cudaErrorStreamCaptureInvalidated;
    event->capture_id = stream->capture->id;
    event->capture_node = stream->last_node;
    return cudaSuccess;
}

static void record_on(cudaEvent_t event, struct record *shared, cudaStream_t stream) {
    struct work work = {0};
    if (shared) {
        const uint32_t waiter = (uint32_t)atomic_exchange(&shared->fields[EVENT_WAITER], 0);
        if (waiter && waiter != node_self() && node_is_alive(waiter))
            violation("%s: recorded again while another process still awaits it", api_name());
        /* The records of an IPC event complete in order. */
        follow(stream, event, shared);
        event->last_serial = node_serial();
        shared->fields[EVENT_RECORDER] = node_self();
        shared->fields[EVENT_RECORDED] = event->last_serial;
        work =
            (struct work){.run = run_ipc_record, .event = {event->shared, event->last_serial, 0}};
    }
    stream_submit(stream, &work, NULL);
    op_keep(&event->last, stream->last);
    event->capture_id = 0;
}

static cudaError_t record(cudaEvent_t event, cudaStream_t stream) {
    struct record *shared;
    cudaError_t error = check(event, &shared);
    if (!error)
        error = stream_use(&stream);
    if (error)
        return error;
    if (stream->context != event->context)
        return cudaErrorInvalidResourceHandle;
    if (stream->capture)
        return record_captured(event, stream);
    record_on(event, shared, stream);
    return cudaSuccess;
}

CUresult cuEventRecord(cudaEvent_t event, cudaStream_t stream) {
    API(EventRecord, NEEDS_CONTEXT, record(event, stream));
}

/* Its one flag makes a node of a graph, which is not modelled. */
CUresult cuEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    API(EventRecordWithFlags, NEEDS_CONTEXT, flags ? cudaErrorNotSupported : record(event, stream));
}

static cudaError_t record_context(cudaEvent_t event, CUcontext context) {
    struct record *shared;
    cudaError_t error = context_check(context);
    if (!error)
        error = check(event, &shared);
    if (error)
        return error;
    if (event->context != context)
        return cudaErrorInvalidResourceHandle;
    if (capture_spoil_context(context, false))
        return cudaErrorStreamCaptureUnsupported;
    /* A stream of its own, so that no other stream is made to wait. */
    struct CUstream_st behind_all = {.kind = STREAM_CREATED, .context = context};
    op_keep(&behind_all.last, queue_join_context(context));
    record_on(event, shared, &behind_all);
    op_keep(&behind_all.last, NULL);
    return cudaSuccess;
}

FORM(cuCtxRecordEvent, (CUcontext hCtx, CUevent hEvent)) {
    CONTEXT_FREE_API(cuCtxRecordEvent, NEEDS_CONTEXT, record_context(hEvent, hCtx));
}

static cudaError_t query_peer(cudaEvent_t event, struct record *shared, uint64_t serial) {
    /* The first is what a GPU was seen to say. CUDA promises nothing, so the seed picks. */
    static const cudaError_t after_death[] = {cudaErrorNotReady, cudaSuccess, cudaErrorUnknown};
    const enum peer_state state = peer_state(event->shared, serial, recorder_of(shared));
    shared->fields[EVENT_WAITER] = state == PEER_PENDING ? node_self() : 0;
    if (state == PEER_DIED)
        return after_death[settings.seed % 3];
    return state == PEER_PENDING ? cudaErrorNotReady : cudaSuccess;
}

static cudaError_t wait_for_peer(struct ref ref, uint64_t serial, uint32_t recorder) {
    enum peer_state state;
    while ((state = peer_state(ref, serial, recorder)) == PEER_PENDING)
        api_sleep_us(POLL_US);
    struct record *shared = record_find(TABLE_EVENTS, ref);
    if (shared)
        shared->fields[EVENT_WAITER] = 0;
    if (state == PEER_DIED)
        return MISUSE(cudaErrorUnknown, "the recorder died, so this could wait for ever");
    return cudaSuccess;
}

static cudaError_t await(cudaEvent_t event, bool block) {
    struct record *shared;
    cudaError_t error = check(event, &shared);
    if (!error && event->capture_id)
        error = capture_spoil(capture_find(event->capture_id), cudaErrorCapturedEvent);
    if (!error)
        error = capture_check_unsafe_call();
    if (error)
        return error;
    const uint64_t serial = peer_record(event, shared);
    if (serial) {
        error = query_peer(event, shared, serial);
        return block ? wait_for_peer(event->shared, serial, recorder_of(shared)) : error;
    }
    if (!block)
        return op_is_pending(event->last) ? cudaErrorNotReady : cudaSuccess;
    queue_wait(event->last);
    return sticky_error;
}

CUresult cuEventQuery(cudaEvent_t event) {
    API(EventQuery, NEEDS_CONTEXT, await(event, false));
}

CUresult cuEventSynchronize(cudaEvent_t event) {
    API(EventSynchronize, NEEDS_CONTEXT, await(event, true));
}

static cudaError_t check_timed(cudaEvent_t event) {
    const cudaError_t error = await(event, false);
    if (error && error != cudaErrorNotReady)
        return error;
    return event->is_timed && event->last ? error : cudaErrorInvalidResourceHandle;
}

static cudaError_t measure(float *ms, cudaEvent_t start, cudaEvent_t end) {
    cudaError_t error = ms ? check_timed(start) : cudaErrorInvalidValue;
    if (!error)
        error = check_timed(end);
    if (!error)
        *ms = (float)(int64_t)(end->last->started_us - start->last->started_us) / 1000;
    return error;
}

FORM(cuEventElapsedTime, (float *ms, CUevent start, CUevent end)) {
    API(EventElapsedTime, NEEDS_CONTEXT, measure(ms, start, end));
}

FORM(cuEventElapsedTime_v2, (float *ms, CUevent start, CUevent end)) {
    return form_cuEventElapsedTime(ms, start, end);
}

static cudaError_t make_stream_wait(cudaStream_t stream, cudaEvent_t event) {
    struct record *shared;
    cudaError_t error = check(event, &shared);
    if (!error)
        error = stream_use(&stream);
    if (error)
        return error;
    if (event->capture_id) {
        struct capture *capture = capture_find(event->capture_id);
        return capture ? capture_follow(stream, capture, event->capture_node)
                       : capture_spoil(stream->capture, cudaErrorCapturedEvent);
    }
    if (!peer_record(event, shared) && !event->last)
        return cudaSuccess;
    if (stream->capture)
        return capture_spoil(stream->capture, cudaErrorStreamCaptureIsolation);
    follow(stream, event, shared);
    return cudaSuccess;
}

CUresult cuStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    API(StreamWaitEvent, NEEDS_CONTEXT,
        flags ? cudaErrorInvalidValue : make_stream_wait(stream, event));
}

static cudaError_t export_event(CUipcEventHandle *handle, cudaEvent_t event) {
    struct record *shared;
    const cudaError_t error = handle ? check(event, &shared) : cudaErrorInvalidValue;
    if (error)
        return error;
    if (ref_owner(event->shared) != node_self())
        return cudaErrorInvalidResourceHandle;
    const struct realm realm = node_realm();
    const uint64_t words[] = {event->shared.tag, event->shared.index, realm.user,
                              realm.pid_namespace};
    memset(handle, 0, sizeof *handle);
    memcpy(handle, words, sizeof words);
    return cudaSuccess;
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, cudaEvent_t event) {
    API(IpcGetEventHandle, NEEDS_CONTEXT, export_event(handle, event));
}

static cudaError_t import_event(cudaEvent_t *event, const CUipcEventHandle *handle) {
    uint64_t words[4];
    memcpy(words, handle, sizeof words);
    const struct ref ref = {words[0], (uint32_t)words[1]};
    if (!event)
        return cudaErrorInvalidValue;
    if (!record_find(TABLE_EVENTS, ref) || !node_is_alive(ref_owner(ref)) ||
        !node_is_in_realm((struct realm){words[2], words[3]}))
        return cudaErrorInvalidResourceHandle;
    if (ref_owner(ref) == node_self())
        return cudaErrorDeviceUninitialized;
    *event = event_new(ref);
    return cudaSuccess;
}

CUresult cuIpcOpenEventHandle(cudaEvent_t *event, CUipcEventHandle handle) {
    API(IpcOpenEventHandle, NEEDS_NO_CAPTURE, import_event(event, &handle));
}
