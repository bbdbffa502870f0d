/* Probes of events that stand for the work of more than one stream. */
#include "tests/gpu/probe.h"

#include <pthread.h>

enum { CONTEXT_EVENTS_VERSION = 12050, WATCH_US = 100000, POLL_US = 1000 };

static cudaEvent_t new_event(void) {
    cudaEvent_t event;
    MUST(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

/* Whether it stays so for a while. */
static bool is_pending(const char *what, cudaEvent_t event) {
    usleep(WATCH_US);
    return observe_code(what, cudaEventQuery(event)) == cudaErrorNotReady;
}

/* Whether it does in half the time for which a stream is held. */
static bool completes(const char *what, cudaEvent_t event) {
    const double deadline_us = now_us() + KERNEL_MS_MAX * 1e3 / 2;
    while (cudaEventQuery(event) == cudaErrorNotReady && now_us() < deadline_us)
        usleep(POLL_US);
    return observe_code(what, cudaEventQuery(event)) == cudaSuccess;
}

struct recording {
    cudaEvent_t event;
    CUresult result;
};

static void *record_context(void *argument) {
    struct recording *recording = argument;
    PFN_cuCtxGetCurrent_v4000 get_current;
    CUresult (*record)(CUcontext, CUevent);
    CUcontext context;
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    find_driver_call("cuCtxGetCurrent", (void *)&get_current);
    find_newer_driver_call("cuCtxRecordEvent", CONTEXT_EVENTS_VERSION, (void *)&record);
    MUST(cudaSetDevice(0));
    MUST(cudaThreadExchangeStreamCaptureMode(&mode));
    MUST(get_current(&context));
    recording->result = record(context, recording->event);
    return NULL;
}

/* As the library's own threads do. */
static CUresult record_context_on_another_thread(cudaEvent_t event) {
    struct recording recording = {.event = event};
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, record_context, &recording));
    pthread_join(thread, NULL);
    return recording.result;
}

/* The daemon's side. */
static void export_and_watch_event(int fd) {
    cudaEvent_t event = send_event(fd);
    for (;;) {
        peer_await(fd);
        bool answer = is_pending("the IPC event behind it, in its exporter", event);
        PEER_SEND(fd, answer);
        peer_await(fd);
        answer = completes("the IPC event afterwards", event);
        PEER_SEND(fd, answer);
    }
}

static bool peer_agrees(int fd) {
    bool answer;
    peer_signal(fd);
    PEER_RECEIVE(fd, answer);
    return answer;
}

static bool fence_covers(cudaStream_t busy, cudaEvent_t shared, int exporter) {
    cudaStream_t later = new_stream(), waiter = new_stream();
    cudaEvent_t fence = new_event(), after_later_work = new_event();
    uint32_t *gate = hold_stream(busy, KERNEL_MS_MAX);
    MUST(record_context_on_another_thread(fence));
    bool agrees = is_pending("the fence while a kernel runs", fence);

    MUST(kernel_delay(1, later));
    MUST(cudaEventRecord(after_later_work, later));
    agrees &= completes("later work on another stream", after_later_work);

    MUST(cudaStreamWaitEvent(waiter, fence, 0));
    MUST(cudaEventRecord(shared, waiter));
    agrees &= peer_agrees(exporter);
    if (!kernel_gate_open(gate)) {
        observe("one of these calls waited for the kernel");
        agrees = false;
    }
    agrees &= completes("the fence afterwards", fence);
    return peer_agrees(exporter) && agrees;
}

static void context_fence(void) {
    const struct peer exporter = peer_start(export_and_watch_event);
    cudaEvent_t shared = receive_event(exporter.fd);
    int lowest, highest;
    cudaStream_t ordinary = new_stream(), urgent;
    MUST(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    MUST(cudaStreamCreateWithPriority(&urgent, cudaStreamNonBlocking, highest));
    const bool agrees = fence_covers(ordinary, shared, exporter.fd);
    observe("and with the kernel on a stream of high priority:");
    conclude(fence_covers(urgent, shared, exporter.fd) && agrees);
}

static void await_gate(void *gate) {
    for (int waited_us = 0; !kernel_word_read(gate) && waited_us < KERNEL_MS_MAX * 1000;
         waited_us += POLL_US)
        usleep(POLL_US);
}

static bool fence_follows(const char *what, uint32_t *gate) {
    cudaEvent_t fence = new_event();
    MUST(record_context_on_another_thread(fence));
    const bool was_pending = is_pending(what, fence);
    return kernel_gate_open(gate) && completes("afterwards", fence) && was_pending;
}

static void context_fence_reach(void) {
    cudaStream_t stream = new_stream();
    const bool agrees = fence_follows("behind another thread's default stream",
                                      hold_stream(cudaStreamPerThread, KERNEL_MS_MAX));
    uint32_t *gate;
    MUST(kernel_word_new(&gate));
    MUST(cudaLaunchHostFunc(stream, await_gate, gate));
    conclude(fence_follows("behind a host function", gate) && agrees);
}

static void context_fence_green(void) {
    skip_on_simulator("it has no green contexts");
#if CUDA_VERSION >= 12050
    PFN_cuDeviceGetDevResource_v12040 get_resource;
    PFN_cuDevResourceGenerateDesc_v12040 describe;
    PFN_cuGreenCtxCreate_v12040 create;
    PFN_cuGreenCtxStreamCreate_v12050 create_stream;
    need_context();
    find_newer_driver_call("cuDeviceGetDevResource", CONTEXT_EVENTS_VERSION, (void *)&get_resource);
    find_newer_driver_call("cuDevResourceGenerateDesc", CONTEXT_EVENTS_VERSION, (void *)&describe);
    find_newer_driver_call("cuGreenCtxCreate", CONTEXT_EVENTS_VERSION, (void *)&create);
    find_newer_driver_call("cuGreenCtxStreamCreate", CONTEXT_EVENTS_VERSION,
                           (void *)&create_stream);
    CUdevResource resource;
    CUdevResourceDesc description;
    CUgreenCtx green;
    CUstream stream;
    MUST(get_resource(0, &resource, CU_DEV_RESOURCE_TYPE_SM));
    MUST(describe(&description, &resource, 1));
    MUST(create(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    MUST(create_stream(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    conclude(fence_follows("behind a green context's stream", hold_stream(stream, KERNEL_MS_MAX)));
#else
    skip("the toolkit is too old");
#endif
}

static void context_fence_capture(void) {
    cudaStream_t stream = new_stream();
    cudaEvent_t fence = new_event();
    cudaGraph_t graph;
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    observe("cuCtxRecordEvent gave %d", record_context_on_another_thread(fence));
    conclude(observe_code("the capture's end", cudaStreamEndCapture(stream, &graph)) ==
             cudaErrorStreamCaptureInvalidated);
}

static void legacy_record_orders(void) {
    cudaStream_t before, after;
    MUST(cudaStreamCreate(&before));
    MUST(cudaStreamCreate(&after));
    cudaEvent_t on_legacy = new_event(), after_later_work = new_event();
    uint32_t *gate = hold_stream(before, KERNEL_MS_MAX);
    MUST(cudaEventRecord(on_legacy, cudaStreamLegacy));
    MUST(kernel_delay(1, after));
    MUST(cudaEventRecord(after_later_work, after));
    bool agrees = is_pending("the event while a blocking stream's kernel runs", on_legacy);
    agrees &= is_pending("later work on another blocking stream", after_later_work);
    agrees &= kernel_gate_open(gate);
    conclude(completes("that work afterwards", after_later_work) && agrees);
}

const struct probe fence_probes[] = {
    {"context-fence", "a context's event follows all earlier work, and holds up no later", true,
     context_fence},
    {"context-fence-reach", "it follows per-thread streams and host functions too", true,
     context_fence_reach},
    {"context-fence-green", "and the streams of green contexts", false, context_fence_green},
    {"context-fence-capture", "recording one invalidates an open capture", false,
     context_fence_capture},
    {"legacy-record-orders", "an event on the legacy stream orders the blocking streams", true,
     legacy_record_orders},
    {0},
};
