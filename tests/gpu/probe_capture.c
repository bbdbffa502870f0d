/* Probes of streams and capture. */
#include "tests/gpu/probe.h"

#include <pthread.h>

/* The calls that the library may make while another stream captures. Those from IS_CAPTURING on
 * ask about a stream. */
enum call {
    OPEN,
    CLOSE,
    MALLOC,
    REGISTER,
    EVENT_CREATE,
    EVENT_DESTROY,
    EVENT_RECORD,
    EVENT_QUERY,
    STREAM_CREATE,
    STREAM_WAIT,
    IS_CAPTURING,
    CAPTURE_INFO,
    STREAM_ID,
    STREAM_DEVICE,
    STREAM_QUERY,
    CALL_COUNT
};

static const char *const names[CALL_COUNT] = {"open",
                                              "close",
                                              "cudaMalloc",
                                              "cudaHostRegister",
                                              "event create",
                                              "event destroy",
                                              "cudaEventRecord",
                                              "cudaEventQuery",
                                              "stream create",
                                              "cudaStreamWaitEvent",
                                              "cudaStreamIsCapturing",
                                              "cudaStreamGetCaptureInfo",
                                              "cudaStreamGetId",
                                              "cudaStreamGetDevice",
                                              "cudaStreamQuery"};

struct attempt {
    enum call call;
    enum cudaStreamCaptureMode mode;
    cudaIpcMemHandle_t handle;
    void *segment, *page;
    cudaEvent_t event;
    cudaStream_t stream;
    cudaError_t result;
};

static cudaError_t ask_about(cudaStream_t stream, enum call call) {
    enum cudaStreamCaptureStatus status;
    unsigned long long id;
    switch (call) {
    case IS_CAPTURING:
        return cudaStreamIsCapturing(stream, &status);
    case CAPTURE_INFO:
#if CUDART_VERSION >= 13000
        return cudaStreamGetCaptureInfo(stream, &status, &id, NULL, NULL, NULL, NULL);
#else
        return cudaStreamGetCaptureInfo(stream, &status, &id, NULL, NULL, NULL);
#endif
    case STREAM_ID:
        return cudaStreamGetId(stream, &id);
    case STREAM_DEVICE:
#if CUDART_VERSION >= 12080
        return cudaStreamGetDevice(stream, &(int){0});
#else
        return cudaSuccess;
#endif
    default:
        return cudaStreamQuery(stream);
    }
}

static cudaError_t make_call(struct attempt *attempt) {
    switch (attempt->call) {
    case OPEN:
        return open_segment(attempt->handle, &attempt->segment);
    case CLOSE:
        return cudaIpcCloseMemHandle(attempt->segment);
    case MALLOC:
        return cudaMalloc(&attempt->segment, SEGMENT_BYTES);
    case REGISTER:
        return cudaHostRegister(attempt->page, (size_t)getpagesize(), 0);
    case EVENT_CREATE:
        return cudaEventCreateWithFlags(&attempt->event, cudaEventDisableTiming);
    case EVENT_DESTROY:
        return cudaEventDestroy(attempt->event);
    case EVENT_RECORD:
        return cudaEventRecord(attempt->event, attempt->stream);
    case EVENT_QUERY:
        return cudaEventQuery(attempt->event);
    case STREAM_CREATE:
        return cudaStreamCreateWithFlags(&attempt->stream, cudaStreamNonBlocking);
    case STREAM_WAIT:
        return cudaStreamWaitEvent(attempt->stream, attempt->event, 0);
    default:
        return ask_about(attempt->stream, attempt->call);
    }
}

static void *call_in_mode(void *argument) {
    struct attempt *attempt = argument;
    enum cudaStreamCaptureMode mode = attempt->mode;
    MUST(cudaSetDevice(0));
    MUST(cudaThreadExchangeStreamCaptureMode(&mode));
    attempt->result = make_call(attempt);
    MUST(cudaThreadExchangeStreamCaptureMode(&mode));
    return NULL;
}

/* Whether the call works during a global capture, and leaves that valid. */
static bool is_harmless(struct attempt attempt, bool on_other_thread) {
    cudaStream_t capturing = new_stream();
    cudaGraph_t graph;
    pthread_t thread;
    attempt.page = new_shared_page();
    attempt.stream = new_stream();
    MUST(cudaEventCreateWithFlags(&attempt.event, cudaEventDisableTiming));
    MUST(cudaEventRecord(attempt.event, attempt.stream));
    MUST(cudaStreamSynchronize(attempt.stream));
    if (attempt.call == CLOSE)
        MUST(open_segment(attempt.handle, &attempt.segment));

    MUST(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    if (on_other_thread) {
        MUST(pthread_create(&thread, NULL, call_in_mode, &attempt));
        pthread_join(thread, NULL);
    } else {
        call_in_mode(&attempt);
    }
    const cudaError_t ended = cudaStreamEndCapture(capturing, &graph);
    if (attempt.call == (attempt.result ? CLOSE : OPEN))
        cudaIpcCloseMemHandle(attempt.segment);
    return !attempt.result && !ended;
}

static void export_segment(int fd) {
    send_segment(fd, SEGMENT_BYTES);
    peer_await(fd);
}

static bool all_calls_are_harmless(enum cudaStreamCaptureMode mode) {
    struct attempt attempt = {.mode = mode};
    bool all = true;
    peer_receive(peer_start(export_segment).fd, &attempt.handle, sizeof attempt.handle);
    for (attempt.call = 0; attempt.call < CALL_COUNT; attempt.call++) {
        const bool here = is_harmless(attempt, false), there = is_harmless(attempt, true);
        observe("%s: %s on the capturing thread, %s on another", names[attempt.call],
                here ? "safe" : "unsafe", there ? "safe" : "unsafe");
        all &= here && there;
    }
    return all;
}

static void capture_default(void) {
    all_calls_are_harmless(cudaStreamCaptureModeGlobal);
    conclude(true);
}

static void capture_relaxed(void) {
    conclude(all_calls_are_harmless(cudaStreamCaptureModeRelaxed));
}

/* Makes the call in relaxed mode, about the stream that captures or else about the legacy one.
 * Returns whether the capture is still valid; *result gets the call's own. */
static bool survives(enum call call, bool about_legacy, cudaError_t *result) {
    cudaStream_t capturing;
    cudaGraph_t graph;
    MUST(cudaStreamCreate(&capturing));
    struct attempt attempt = {.call = call,
                              .mode = cudaStreamCaptureModeRelaxed,
                              .stream = about_legacy ? cudaStreamLegacy : capturing};
    MUST(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    call_in_mode(&attempt);
    const bool is_valid = cudaStreamEndCapture(capturing, &graph) == cudaSuccess;
    observe("%s of the %s stream gave %d, and the capture %s", names[call],
            about_legacy ? "legacy" : "capturing", attempt.result,
            is_valid ? "is valid" : "is spoiled");
    *result = attempt.result;
    return is_valid;
}

static void capture_status(void) {
    cudaError_t result;
    bool agrees = survives(IS_CAPTURING, false, &result) && !result;
    agrees &= survives(CAPTURE_INFO, false, &result) && !result;
    agrees &= survives(IS_CAPTURING, true, &result);
    agrees &= survives(CAPTURE_INFO, true, &result);
    conclude(agrees);
}

static void capture_questions(void) {
    cudaError_t result;
    for (enum call call = STREAM_ID; call < CALL_COUNT; call++)
        survives(call, false, &result);
    conclude(true);
}

/* The kernel ends by itself only if these calls wait for the close, which waits for the kernel. */
static void stalled_close(void) {
    enum { KERNEL_MS = 2000, SETTLE_US = 200000 };
    struct attempt closing = {.call = CLOSE, .mode = cudaStreamCaptureModeRelaxed};
    closing.segment = receive_segment(peer_start(export_segment).fd);
    cudaStream_t other = new_stream(), capturing = new_stream();
    cudaGraph_t graph;
    pthread_t thread;
    MUST(kernel_delay(1, other));
    uint32_t *gate = hold_stream(new_stream(), KERNEL_MS);
    MUST(pthread_create(&thread, NULL, call_in_mode, &closing));
    usleep(SETTLE_US);
    MUST(kernel_delay(1, other));
    MUST(cudaStreamSynchronize(other));
    MUST(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    const bool went_on = kernel_gate_open(gate);
    pthread_join(thread, NULL);
    observe("a launch and a capture %s", went_on ? "went on" : "waited for the close");
    const cudaError_t closed = observe_code("close", closing.result);
    conclude(!observe_code("the capture's end", cudaStreamEndCapture(capturing, &graph)) &&
             !closed && went_on);
}

static void *get_per_thread_id(void *id) {
    MUST(cudaStreamGetId(cudaStreamPerThread, id));
    return NULL;
}

static void stream_ids(void) {
    unsigned long long mine, theirs, destroyed, next;
    pthread_t thread;
    get_per_thread_id(&mine);
    MUST(pthread_create(&thread, NULL, get_per_thread_id, &theirs));
    pthread_join(thread, NULL);
    cudaStream_t stream = new_stream();
    MUST(cudaStreamGetId(stream, &destroyed));
    MUST(cudaStreamDestroy(stream));
    MUST(cudaStreamGetId(new_stream(), &next));
    observe("per-thread streams: %llu and %llu; a destroyed stream and the next: %llu and %llu",
            mine, theirs, destroyed, next);
    conclude(mine != theirs && destroyed != next);
}

const struct probe capture_probes[] = {
    {"capture-default", "any of our calls may spoil a global capture", false, capture_default},
    {"capture-relaxed", "none does from a thread in relaxed mode", true, capture_relaxed},
    {"capture-status", "asking whether a stream captures spoils nothing", true, capture_status},
    {"capture-questions", "any other question about a capturing stream may", false,
     capture_questions},
    {"stalled-close",
     "a close that waits for a kernel holds up no other thread, and spoils no later capture", true,
     stalled_close},
    {"stream-ids", "stream ids are per thread and never reused", true, stream_ids},
    {0},
};
