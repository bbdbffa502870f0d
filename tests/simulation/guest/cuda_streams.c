/* gpu.h's streams and events. A kernel's end is drawn at its launch, so all that a stream or an
 * event must remember is its frontier. */
#include "tests/simulation/guest/cuda.h"

#include <stdlib.h>

enum { STREAMS_MAX = 128, FIRST_HANDLE = 16, INVALID_HANDLE = 400 };

struct queue {
    uint64_t id; /* 0 if there is no such stream */
    int device;
    struct frontier frontier;
};

struct CUevent_st {
    struct frontier frontier;
    int resets;        /* before it was made */
    uint64_t imported; /* the number of the daemon's event, or 0 */
};

/* The program's, and then the library's own. Handles are positions, so that they repeat. */
static struct queue queues[STREAMS_MAX];
static uint64_t last_id;
static struct frontier destroyed[HOST]; /* the work that outlives its stream */

static void join(struct frontier *frontier, const struct frontier *other) {
    for (unsigned i = 0; i < STREAMS; i++)
        frontier->kernels[i] = max_u64(frontier->kernels[i], other->kernels[i]);
    frontier->end_ms = max_u64(frontier->end_ms, other->end_ms);
}

static int status_of(const struct frontier *frontier) {
    return frontier->end_ms <= world.now_ms ? 0 : GPU_NOT_READY;
}

static void await(struct frontier frontier) {
    if (status_of(&frontier) != 0)
        fiber_wait(NULL, frontier.end_ms);
}

static unsigned number_of(gpu_stream handle) {
    const uintptr_t number = !handle || handle == GPU_STREAM_LEGACY
                                 ? (uintptr_t)guest_thread.device * STREAM_KINDS
                                 : (uintptr_t)handle - FIRST_HANDLE;
    EXPECT(number < STREAMS_MAX && queues[number].id);
    return (unsigned)number;
}

static enum stream_kind kind_of(unsigned stream) {
    return stream < STREAMS ? stream % STREAM_KINDS : UNATTACHED;
}

/* For new work: the legacy stream and the blocking one wait for each other. */
static struct frontier *enqueue(unsigned stream) {
    struct frontier *frontier = &queues[stream].frontier;
    if (kind_of(stream) == LEGACY)
        join(frontier, &queues[stream + BLOCKING].frontier);
    else if (kind_of(stream) == BLOCKING)
        join(frontier, &queues[stream - BLOCKING].frontier);
    return frontier;
}

static struct frontier frontier_of_device(int device) {
    struct frontier all = destroyed[device];
    for (const struct queue *queue = queues; queue < queues + STREAMS_MAX; queue++)
        if (queue->id && queue->device == device)
            join(&all, &queue->frontier);
    return all;
}

/* ---- For the program ---- */

void cuda_create_streams(void) {
    for (int i = 0; i < STREAMS_MAX; i++) {
        queues[i].id = i < STREAMS ? ++last_id : 0;
        queues[i].device = i / STREAM_KINDS;
    }
}

gpu_stream cuda_handle(unsigned stream) {
    return kind_of(stream) == LEGACY ? NULL : (gpu_stream)(uintptr_t)(FIRST_HANDLE + stream);
}

const struct frontier *cuda_frontier(unsigned stream) {
    return enqueue(stream);
}

static uint64_t any_duration_ms(uint64_t backlog_ms) {
    if (world.has_faults && backlog_ms < 100 && below(100) == 0)
        return below(2 * LEASE_TIMEOUT_MS);
    return below(4) && backlog_ms < 100 ? below(20) : 0;
}

struct kernel cuda_launch(unsigned stream) {
    struct frontier *frontier = enqueue(stream);
    const uint64_t backlog_ms = excess(frontier->end_ms, world.now_ms);
    frontier->end_ms = world.now_ms + backlog_ms + any_duration_ms(backlog_ms);
    return (struct kernel){
        .stream = stream, .number = ++frontier->kernels[stream], .end_ms = frontier->end_ms};
}

struct kernel cuda_launch_copy(gpu_stream stream) {
    struct frontier *frontier = enqueue(number_of(stream));
    frontier->end_ms = max_u64(frontier->end_ms, world.now_ms) + below(4);
    return (struct kernel){.number = UINT64_MAX, .end_ms = frontier->end_ms};
}

void cuda_order(unsigned first, unsigned then) {
    const struct frontier *frontier = enqueue(first);
    join(enqueue(then), frontier);
}

void cuda_await_device(void) {
    await(frontier_of_device(guest_thread.device));
}

/* ---- Events ---- */

static gpu_event new_event(void) {
    gpu_event event = calloc(1, sizeof *event);
    event->resets = machine.resets;
    return event;
}

static int begin_call_on(gpu_event event) {
    const int status = cuda_begin_call();
    EXPECT(status != 0 || event->resets == machine.resets);
    return status;
}

int gpu_event_create(gpu_event *event) {
    const int status = cuda_begin_call();
    if (status == 0)
        *event = new_event();
    return status;
}

int gpu_event_import(gpu_event *event, const uint8_t *handle) {
    const int status = cuda_begin_call();
    const struct event *daemons = event_by_handle(handle);
    if (status != 0 || !daemons)
        return status ? status : INVALID_HANDLE;
    *event = new_event();
    (*event)->imported = daemons->number.key;
    return 0;
}

void gpu_event_destroy(gpu_event event) {
    if (begin_call_on(event) == 0)
        free(event);
}

int gpu_event_record(gpu_event event, gpu_stream stream) {
    const int status = begin_call_on(event);
    if (status != 0)
        return status;
    event->frontier = *enqueue(number_of(stream));
    if (event->imported)
        event_record(event->imported, event->frontier.end_ms);
    return 0;
}

int gpu_event_record_context(gpu_event event) {
    EXPECT(machine.can_record_context);
    const int status = begin_call_on(event);
    if (status == 0)
        event->frontier = frontier_of_device(guest_thread.device);
    seen.context_recorded++;
    return status;
}

int gpu_event_query(gpu_event event) {
    const int status = begin_call_on(event);
    return status ? status : status_of(&event->frontier);
}

/* ---- Streams ---- */

int gpu_stream_create(gpu_stream *stream) {
    const int status = cuda_begin_call();
    if (status != 0)
        return status;
    unsigned number = STREAMS;
    while (queues[number].id)
        EXPECT(++number < STREAMS_MAX);
    queues[number] = (struct queue){.id = ++last_id, .device = guest_thread.device};
    *stream = cuda_handle(number);
    return 0;
}

void gpu_stream_destroy(gpu_stream stream) {
    if (cuda_begin_call() != 0)
        return;
    struct queue *queue = &queues[number_of(stream)];
    join(&destroyed[queue->device], &queue->frontier);
    queue->id = 0;
}

int gpu_stream_query(gpu_stream stream) {
    const int status = cuda_begin_call();
    return status ? status : status_of(&queues[number_of(stream)].frontier);
}

int gpu_stream_synchronize(gpu_stream stream) {
    const int status = cuda_begin_call();
    if (status == 0)
        await(*enqueue(number_of(stream)));
    return status;
}

int gpu_synchronize(void) {
    const int status = cuda_begin_call();
    if (status == 0)
        cuda_await_device();
    return status;
}

int gpu_stream_wait(gpu_stream stream, gpu_event event) {
    const int status = begin_call_on(event);
    if (status == 0)
        join(enqueue(number_of(stream)), &event->frontier);
    return status;
}

bool gpu_stream_is_blocking(gpu_stream stream) {
    return kind_of(number_of(stream)) <= BLOCKING;
}

int gpu_stream_id(gpu_stream stream, uint64_t *id) {
    const int status = cuda_begin_call();
    *id = status ? 0 : queues[number_of(stream)].id;
    return status;
}

gpu_context gpu_stream_context(gpu_stream stream) {
    return gpu_find_context(queues[number_of(stream)].device);
}

int gpu_stream_is_capturing(gpu_stream stream, bool *capturing) {
    *capturing = false;
    return cuda_begin_call();
}

uint64_t gpu_stream_capture_id(gpu_stream stream) {
    return 0;
}

bool gpu_stream_is(gpu_stream stream, uint64_t id) {
    bool is_capturing;
    uint64_t found;
    return gpu_stream_is_capturing(stream, &is_capturing) == 0 && !is_capturing &&
           gpu_stream_id(stream, &found) == 0 && found == id;
}
