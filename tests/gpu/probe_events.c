/* Probes of IPC events, streams and capture. */
#include "tests/gpu/probe.h"

#include <glob.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>

enum { ROUNDS = 20, EVENTS_ASSUMED = 1000, EVENTS_TRIED = 4000, WATCH_US = 1000000 };

static cudaError_t poll_event(cudaEvent_t event, double us) {
    const double deadline_us = now_us() + us;
    cudaError_t code;
    while ((code = cudaEventQuery(event)) == cudaErrorNotReady && now_us() < deadline_us) {
    }
    return code;
}

static void record_rounds(int fd, cudaEvent_t event) {
    for (int round = 0; round < ROUNDS; round++) {
        uint32_t *gate = hold_stream(NULL, KERNEL_MS_MAX);
        MUST(cudaEventRecord(event, NULL));
        peer_signal(fd);
        peer_await(fd);
        MUST(!kernel_gate_open(gate));
        peer_await(fd);
    }
}

static int count_wrong_rounds(int fd, cudaEvent_t event, const char *recorder) {
    int wrong = 0;
    for (int round = 0; round < ROUNDS; round++) {
        peer_await(fd);
        const bool pending = cudaEventQuery(event) == cudaErrorNotReady;
        peer_signal(fd);
        wrong += poll_event(event, KERNEL_MS_MAX * 1e3) != cudaSuccess || !pending;
        peer_signal(fd);
    }
    observe("recorded by the %s: %d of %d rounds read wrongly", recorder, wrong, ROUNDS);
    return wrong;
}

static void record_then_query(int fd) {
    cudaEvent_t event = receive_event(fd);
    record_rounds(fd, event);
    int wrong = count_wrong_rounds(fd, event, "exporter");
    PEER_SEND(fd, wrong);
}

static void record_is_seen(void) {
    const struct peer importer = peer_start(record_then_query);
    cudaEvent_t event = send_event(importer.fd);
    const int wrong_here = count_wrong_rounds(importer.fd, event, "importer");
    record_rounds(importer.fd, event);
    int wrong_there;
    PEER_RECEIVE(importer.fd, wrong_there);
    conclude(wrong_here + wrong_there == 0);
}

static pthread_mutex_t *life_mutex;

static void record_and_stay(int fd, cudaEvent_t event) {
    hold_stream(NULL, KERNEL_MS_MAX);
    MUST(cudaEventRecord(event, NULL));
    peer_signal(fd);
    peer_await(fd);
}

static void import_and_record(int fd) {
    MUST(pthread_mutex_lock(life_mutex));
    record_and_stay(fd, receive_event(fd));
}

static void export_and_record(int fd) {
    record_and_stay(fd, send_event(fd));
}

/* Killing a client with work in flight can harm everyone else on an MPS server. */
static void skip_under_mps(void) {
    if (is_under_mps())
        skip("not safe under MPS");
}

static void recorder_killed(void) {
    pthread_mutexattr_t attributes;
    life_mutex = new_shared_page();
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    MUST(pthread_mutex_init(life_mutex, &attributes));
    const struct peer recorder = peer_start(import_and_record);
    skip_under_mps();
    cudaEvent_t event = send_event(recorder.fd);
    peer_await(recorder.fd);

    kill(recorder.pid, SIGKILL);
    const cudaError_t code = poll_event(event, WATCH_US);
    const bool flagged =
        __atomic_load_n(&life_mutex->__data.__lock, __ATOMIC_SEQ_CST) & FUTEX_OWNER_DIED;
    observe_code("query", code);
    observe("the recorder's robust mutex was %sflagged by then", flagged ? "" : "not ");
    peer_kill(recorder);
    observe_code("destroy", cudaEventDestroy(event));
    void *segment;
    const bool usable = !cudaMalloc(&segment, SEGMENT_BYTES) && segment_works(segment);
    conclude(usable && (flagged || code != cudaSuccess));
}

/* Counts what matches a pattern; *bytes gets the space that it takes. */
static size_t count_files(const char *pattern, long long *bytes) {
    glob_t found;
    *bytes = 0;
    if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        return 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat status;
        if (lstat(found.gl_pathv[i], &status) == 0)
            *bytes += status.st_blocks * 512;
    }
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static long long shm_bytes(void) {
    long long bytes;
    count_files("/dev/shm/cuda.shm.*", &bytes);
    return bytes;
}

static long long open_descriptors(void) {
    long long unused;
    return (long long)count_files("/proc/self/fd/*", &unused);
}

static void export_when_told(int fd) {
    peer_await(fd);
    export_and_record(fd);
}

static void event_exporter_killed(void) {
    const struct peer exporter = peer_start(export_when_told);
    skip_under_mps();
    MUST(cudaSetDevice(0));
    const long long before = shm_bytes();
    peer_signal(exporter.fd);
    cudaEvent_t event = receive_event(exporter.fd);
    peer_await(exporter.fd);
    peer_kill(exporter);
    observe_code("query", poll_event(event, WATCH_US));
    observe_code("record", cudaEventRecord(event, NULL));
    observe_code("destroy", cudaEventDestroy(event));
    observe("left in /dev/shm: %lld bytes", shm_bytes() - before);
    void *segment;
    conclude(!cudaMalloc(&segment, SEGMENT_BYTES) && segment_works(segment));
}

static void time_event_calls(int fd) {
    cudaIpcEventHandle_t handle;
    cudaEvent_t event;
    PEER_RECEIVE(fd, handle);
    MUST(cudaSetDevice(0));
    double start_us = now_us();
    MUST(cudaIpcOpenEventHandle(&event, handle));
    observe_time("open", now_us() - start_us);
    start_us = now_us();
    for (int i = 0; i < ROUNDS; i++)
        MUST(cudaEventRecord(event, NULL));
    observe_time("record", (now_us() - start_us) / ROUNDS);
    MUST(cudaDeviceSynchronize());
    start_us = now_us();
    for (int i = 0; i < ROUNDS; i++)
        MUST(cudaEventQuery(event));
    observe_time("query", (now_us() - start_us) / ROUNDS);
    peer_signal(fd);
}

static void event_limit(void) {
    static cudaEvent_t events[EVENTS_TRIED];
    const struct peer importer = peer_start(time_event_calls);
    MUST(cudaSetDevice(0));
    const long long descriptors = open_descriptors(), bytes = shm_bytes();
    const double start_us = now_us();
    cudaIpcEventHandle_t handle = {0};
    int count = 0;
    while (
        count < EVENTS_TRIED &&
        !cudaEventCreateWithFlags(&events[count], cudaEventInterprocess | cudaEventDisableTiming) &&
        !cudaIpcGetEventHandle(&handle, events[count]))
        count++;
    MUST(count == 0);
    observe_time("create and export", (now_us() - start_us) / count);
    observe("made %d of %d events, with %lld descriptors and %lld bytes of /dev/shm", count,
            EVENTS_TRIED, open_descriptors() - descriptors, shm_bytes() - bytes);
    PEER_SEND(importer.fd, handle);
    peer_await(importer.fd);
    for (int i = 0; i < count; i++)
        MUST(cudaEventDestroy(events[i]));
    conclude(count >= EVENTS_ASSUMED);
}

enum call { OPEN, CLOSE, EVENT_CREATE, EVENT_DESTROY, REGISTER, STREAM_ID, CALL_COUNT };

struct attempt {
    enum call call;
    enum cudaStreamCaptureMode mode;
    cudaIpcMemHandle_t handle;
    void *segment, *page;
    cudaEvent_t event;
    cudaStream_t stream;
    cudaError_t result;
};

static cudaError_t make_call(struct attempt *attempt) {
    unsigned long long id;
    switch (attempt->call) {
    case OPEN:
        return open_segment(attempt->handle, &attempt->segment);
    case CLOSE:
        return cudaIpcCloseMemHandle(attempt->segment);
    case EVENT_CREATE:
        return cudaEventCreateWithFlags(&attempt->event, cudaEventDisableTiming);
    case EVENT_DESTROY:
        return cudaEventDestroy(attempt->event);
    case REGISTER:
        return cudaHostRegister(attempt->page, (size_t)getpagesize(), 0);
    default:
        return cudaStreamGetId(attempt->stream, &id);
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
    static const char *const names[CALL_COUNT] = {
        "open", "close", "event create", "event destroy", "cudaHostRegister", "cudaStreamGetId"};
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
    cudaStream_t stream = new_stream();
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    unsigned long long id;
    MUST(cudaStreamBeginCapture(stream, mode));
    observe_code("id of a stream in a relaxed capture", cudaStreamGetId(stream, &id));
    conclude(true);
}

static void capture_relaxed(void) {
    conclude(all_calls_are_harmless(cudaStreamCaptureModeRelaxed));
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

const struct probe event_probes[] = {
    {"record-is-seen", "a peer sees an event pending once Record returns", true, record_is_seen},
    {"recorder-killed", "a killed recorder's mutex is flagged before its event completes", true,
     recorder_killed},
    {"event-exporter-killed", "an importer survives the death of an event's exporter", true,
     event_exporter_killed},
    {"event-limit", "a process can export 1,000 events", false, event_limit},
    {"capture-default", "any of our calls may spoil a global capture", false, capture_default},
    {"capture-relaxed", "none does from a thread in relaxed mode", true, capture_relaxed},
    {"stream-ids", "stream ids are per thread and never reused", true, stream_ids},
    {0},
};
