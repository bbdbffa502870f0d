/* Probes of IPC events. */
#include "tests/gpu/probe.h"

#include <glob.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>

enum { ROUNDS = 20, EVENTS_ASSUMED = 1000, EVENTS_TRIED = 4000, POLL_US = 1000 };
enum { WATCH_US = 1000000, PATIENCE_US = 5000000 };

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

static bool finishes_within(cudaStream_t stream, double us) {
    const double deadline_us = now_us() + us;
    cudaError_t code;
    while ((code = cudaStreamQuery(stream)) == cudaErrorNotReady && now_us() < deadline_us)
        usleep(POLL_US);
    return code == cudaSuccess;
}

enum ending { KILLED, EXITS, EXECS, ENDING_COUNT };

/* Like gpucached, it makes events and queries them, but never records one. */
static void export_and_end(int fd) {
    enum ending ending;
    peer_await(fd);
    cudaEvent_t event = send_event(fd);
    send_event(fd);
    PEER_RECEIVE(fd, ending);
    cudaEventQuery(event);
    peer_signal(fd);
    if (ending == EXITS)
        exit(EXIT_SUCCESS);
    if (ending == EXECS && dup2(fd, STDIN_FILENO) >= 0 && dup2(fd, STDOUT_FILENO) >= 0)
        MUST(execl("/bin/sh", "sh", "-c", "echo; read -r line", (char *)NULL));
    peer_await(fd);
}

static void end_exporter(struct peer exporter, enum ending ending) {
    PEER_SEND(exporter.fd, ending);
    peer_await(exporter.fd);
    if (ending == KILLED)
        peer_kill(exporter);
    else if (ending == EXITS)
        MUST(peer_join(exporter));
    else
        peer_await(exporter.fd);
}

static bool records_outlive(struct peer exporter, enum ending ending) {
    static const char *const names[ENDING_COUNT] = {"is killed", "exits", "execs"};
    peer_signal(exporter.fd);
    cudaEvent_t pending = receive_event(exporter.fd), unused = receive_event(exporter.fd);
    cudaStream_t held = new_stream(), idle = new_stream();
    uint32_t *gate = hold_stream(held, KERNEL_MS_MAX);
    MUST(cudaEventRecord(pending, held));
    end_exporter(exporter, ending);

    const cudaError_t first = cudaEventRecord(unused, idle), again = cudaEventRecord(pending, held);
    MUST(!kernel_gate_open(gate));
    const bool held_ends = finishes_within(held, PATIENCE_US),
               idle_ends = finishes_within(idle, PATIENCE_US);
    observe("the exporter %s: with a record pending, another gave %d and its stream %s; with none, "
            "%d and %s",
            names[ending], again, held_ends ? "finished" : "hung", first,
            idle_ends ? "finished" : "hung");
    return held_ends && idle_ends;
}

static void event_exporter_ends(void) {
    struct peer exporters[ENDING_COUNT];
    for (enum ending ending = 0; ending < ENDING_COUNT; ending++)
        exporters[ending] = peer_start(export_and_end);
    MUST(cudaSetDevice(0));
    const long long before = shm_bytes();
    for (enum ending ending = 0; ending < ENDING_COUNT; ending++)
        if (!records_outlive(exporters[ending], ending))
            conclude(false);
    observe("left in /dev/shm: %lld bytes", shm_bytes() - before);
    void *segment;
    conclude(!observe_code("cudaDeviceSynchronize", cudaDeviceSynchronize()) &&
             !cudaMalloc(&segment, SEGMENT_BYTES) && segment_works(segment));
}

static void export_and_record(int fd) {
    record_and_stay(fd, send_event(fd));
}

static void record_after_record(void) {
    const struct peer first = peer_start(export_and_record);
    skip_under_mps();
    cudaEvent_t event = receive_event(first.fd);
    cudaStream_t stream = new_stream();
    peer_await(first.fd);
    MUST(cudaEventRecord(event, stream));
    const bool waits = !finishes_within(stream, WATCH_US / 4.0);
    observe("while the first recorder's kernel runs, the stream %s", waits ? "waits" : "finishes");
    peer_kill(first);
    /* The simulator reports a wait that would never end, and goes on. */
    const bool hangs = !finishes_within(stream, WATCH_US) || (cudasim() && cudasim()->violations());
    observe("once that process is killed, the stream %s", hangs ? "still waits" : "finishes");
    conclude(waits && hangs);
}

static void open_as_another_user(int fd) {
    cudaIpcEventHandle_t handle;
    cudaEvent_t event;
    become_user(SECOND_USER);
    PEER_RECEIVE(fd, handle);
    need_context();
    conclude(observe_code("open", cudaIpcOpenEventHandle(&event, handle)) != cudaSuccess);
}

static void event_another_user(void) {
    skip_unless_root();
    const struct peer importer = peer_start(open_as_another_user);
    become_user(FIRST_USER);
    need_context();
    send_event(importer.fd);
    peer_join(importer);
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

const struct probe event_probes[] = {
    {"record-is-seen", "a peer sees an event pending once Record returns", true, record_is_seen},
    {"recorder-killed", "a killed recorder's mutex is flagged before its event completes", true,
     recorder_killed},
    {"event-exporter-ends", "an importer can go on recording once the exporter is gone", true,
     event_exporter_ends},
    {"record-after-record", "a record waits for the last, for ever if its process was killed",
     false, record_after_record},
    {"event-another-user", "another user cannot open an event", false, event_another_user},
    {"event-limit", "a process can export 1,000 events", false, event_limit},
    {0},
};
