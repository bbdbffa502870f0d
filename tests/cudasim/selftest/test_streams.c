/* The order of work, events, and the detection of unordered users. */
#include "scenario.h"

#include <pthread.h>

SCENARIO(work_finishes_late_and_unasked, NULL) {
    setenv("CUDASIM_DELAY_US", "300000", 1);
    uint32_t *word = new_word();
    OK(kernel_pulse(word, 0, NULL));
    settle();
    EXPECT(kernel_word_read(word), 0);
    while (kernel_word_read(word) == 0)
        settle();
}

SCENARIO(a_gate_times_out, NULL) {
    uint32_t *gate = new_word();
    OK(kernels_load());
    OK(kernel_gate(gate, 5, NULL));
    OK(kernel_delay(5, NULL));
    OK(cudaDeviceSynchronize());
    EXPECT(kernel_gate_open(gate), false);
}

/* Whether work on `second` has to wait for earlier work on `first`. */
static bool waits_for(cudaStream_t second, cudaStream_t first) {
    cudaEvent_t event = new_event(0);
    uint32_t *gate = hold(first);
    OK(cudaEventRecord(event, second));
    for (int i = 0; i < 10 && cudaEventQuery(event) == cudaErrorNotReady; i++)
        settle();
    const bool waited = cudaEventQuery(event) == cudaErrorNotReady;
    kernel_gate_open(gate);
    OK(cudaDeviceSynchronize());
    OK(cudaEventQuery(event));
    return waited;
}

SCENARIO(the_legacy_stream_orders_blocking_streams_only, NULL) {
    cudaStream_t blocking = new_stream(0), apart = new_stream(cudaStreamNonBlocking);
    EXPECT(waits_for(NULL, blocking), true);
    EXPECT(waits_for(blocking, cudaStreamLegacy), true);
    EXPECT(waits_for(cudaStreamPerThread, NULL), true);
    EXPECT(waits_for(NULL, cudaStreamPerThread), true);
    EXPECT(waits_for(NULL, apart), false);
    EXPECT(waits_for(apart, NULL), false);
    EXPECT(waits_for(blocking, cudaStreamPerThread), false);
}

static void *get_own_id(void *id) {
    OK(cudaStreamGetId(cudaStreamPerThread, id));
    return NULL;
}

SCENARIO(handles_return_but_ids_do_not, NULL) {
    unsigned long long first, second;
    cudaStream_t stream = new_stream(0);
    OK(cudaStreamGetId(stream, &first));
    uint32_t *gate = hold(stream);
    OK(cudaStreamDestroy(stream));
    EXPECT(new_stream(0) == stream, true);
    OK(cudaStreamGetId(stream, &second));
    EXPECT(first != second, true);
    OK(cudaStreamQuery(stream));
    EXPECT(cudaStreamQuery(NULL), cudaErrorNotReady); /* The old stream's work goes on. */
    kernel_gate_open(gate);
    OK(cudaStreamSynchronize(NULL));

    pthread_t thread;
    get_own_id(&first);
    EXPECT(pthread_create(&thread, NULL, get_own_id, &second), 0);
    pthread_join(thread, NULL);
    EXPECT(first != second, true);
}

SCENARIO(use_after_destroy, "destroyed or never existed") {
    cudaStream_t stream = new_stream(0);
    cudaEvent_t event = new_event(0);
    OK(cudaStreamDestroy(stream));
    cudaEventRecord(event, stream);
    OK(cudaEventDestroy(event));
    cudaEventQuery(event);
    EXPECT(cudasim()->violations(), 2);
}

SCENARIO(a_queued_wait_keeps_the_old_record, NULL) {
    cudaStream_t first = new_stream(cudaStreamNonBlocking), second = new_stream(0);
    cudaEvent_t event = new_event(0);
    OK(cudaEventQuery(event));
    uint32_t *gate = hold(first);
    OK(cudaEventRecord(event, first));
    OK(cudaStreamWaitEvent(second, event, 0));
    OK(cudaEventRecord(event, new_stream(cudaStreamNonBlocking)));
    OK(cudaEventSynchronize(event));
    EXPECT(cudaStreamQuery(second), cudaErrorNotReady);
    kernel_gate_open(gate);
    OK(cudaStreamSynchronize(second));
}

SCENARIO(streams_belong_to_a_device, NULL) {
    cudaStream_t stream = new_stream(0);
    OK(cudaSetDevice(1));
    cudaEvent_t event = new_event(cudaEventInterprocess);
    EXPECT(cudaEventRecord(event, stream), cudaErrorInvalidResourceHandle);
    EXPECT(kernel_delay(0, stream), cudaErrorInvalidResourceHandle);
    OK(cudaEventRecord(event, NULL));
    OK(cudaStreamWaitEvent(stream, event, 0));
}

SCENARIO(unordered_streams_clash, "unordered with an unfinished") {
    char *block = new_block(MIB);
    cudaStream_t first = new_stream(0), second = new_stream(0);
    hold(first);
    OK(kernel_check(block, 512, 0, 1, new_word(), first));
    OK(kernel_fill(block + 511, 512, 0, 2, second));
}

SCENARIO(ordered_disjoint_and_reading_users_do_not, NULL) {
    char *block = new_block(MIB);
    cudaStream_t first = new_stream(0), middle = new_stream(0), last = new_stream(0);
    cudaEvent_t event = new_event(0);
    uint32_t *gate = hold(first), *wrong = new_word();
    OK(kernel_fill(block, 512, 0, 1, first));
    OK(kernel_fill(block + 512, 512, 0, 2, last));
    OK(cudaEventRecord(event, first));
    OK(cudaStreamWaitEvent(middle, event, 0));
    OK(cudaEventRecord(event, middle));
    OK(cudaStreamWaitEvent(last, event, 0));
    OK(kernel_check(block, 512, 0, 1, wrong, first));
    OK(kernel_check(block, 512, 0, 1, wrong, last));
    OK(kernel_fill(block, 1024, 0, 3, NULL));
    kernel_gate_open(gate);
    EXPECT(mismatches(block, 1024, 3), 0);
    EXPECT(kernel_word_read(wrong), 0);
}

/* Plays a client that releases a segment while its last kernel is held back. */
static void record_behind_gate(int fd) {
    char *block = import_block(fd);
    cudaEvent_t event = import_event(fd);
    uint32_t *gate = hold(NULL);
    OK(kernel_fill(block, MIB, 0, 1, NULL));
    OK(cudaEventRecord(event, NULL));
    peer_signal(fd);
    peer_await(fd);
    kernel_gate_open(gate);
    peer_await(fd);
    OK(cudaEventRecord(event, NULL));
    peer_signal(fd);
    pause();
}

struct release {
    struct peer peer;
    char *block;
    cudaEvent_t event;
};

static struct release start_release(void) {
    struct release release = {.peer = peer_start(record_behind_gate)};
    release.block = export_block(release.peer.fd, 2 * MIB);
    release.event = export_event(release.peer.fd);
    peer_await(release.peer.fd);
    EXPECT(cudaEventQuery(release.event), cudaErrorNotReady);
    return release;
}

SCENARIO(unordered_processes_clash, "unfinished work of another process") {
    const struct release release = start_release();
    OK(kernel_fill(release.block + MIB, MIB, 0, 2, NULL));
    EXPECT(cudasim()->violations(), 0);
    OK(kernel_fill(release.block, 256, 0, 2, NULL));
}

SCENARIO(a_completed_ipc_event_orders_processes, NULL) {
    const struct release release = start_release();
    peer_signal(release.peer.fd);
    while (cudaEventQuery(release.event) == cudaErrorNotReady)
        settle();
    EXPECT(mismatches(release.block, MIB, 1), 0);
    peer_signal(release.peer.fd);
    peer_await(release.peer.fd);
    OK(cudaEventSynchronize(release.event));
}

SCENARIO(a_wait_on_an_ipc_event_orders_processes, NULL) {
    const struct release release = start_release();
    OK(cudaStreamWaitEvent(NULL, release.event, 0));
    OK(kernel_fill(release.block, MIB, 0, 2, NULL));
    settle();
    EXPECT(cudaStreamQuery(NULL), cudaErrorNotReady);
    peer_signal(release.peer.fd);
    EXPECT(mismatches(release.block, MIB, 2), 0);
}

SCENARIO(recording_again_too_soon, "still awaits it") {
    const struct release release = start_release();
    peer_signal(release.peer.fd);
    peer_signal(release.peer.fd);
    peer_await(release.peer.fd);
}

SCENARIO(a_killed_recorder_reads_complete_but_its_kernel_lives, "work of a dead process") {
    setenv("CUDASIM_SEED", "1", 1);
    const struct release release = start_release();
    peer_kill(release.peer);
    OK(cudaEventQuery(release.event));
    OK(kernel_fill(release.block, MIB, 0, 2, NULL));
}

static void expect_after_kill(const char *seed, cudaError_t expected) {
    setenv("CUDASIM_SEED", seed, 1);
    const struct release release = start_release();
    peer_kill(release.peer);
    EXPECT(cudaEventQuery(release.event), expected);
    OK(cudaEventDestroy(release.event));
    OK(cudaFree(release.block));
    OK(kernel_fill(new_block(2 * MIB), 2 * MIB, 0, 2, NULL));
}

SCENARIO(a_killed_recorder_may_stay_pending, NULL) {
    expect_after_kill("0", cudaErrorNotReady);
}

SCENARIO(a_killed_recorder_may_give_an_error, NULL) {
    expect_after_kill("2", cudaErrorUnknown);
}

SCENARIO(waiting_for_a_killed_recorder, "recorder died") {
    const struct release release = start_release();
    peer_kill(release.peer);
    cudaEventSynchronize(release.event);
    OK(cudaStreamWaitEvent(NULL, release.event, 0));
    OK(cudaDeviceSynchronize());
    EXPECT(cudasim()->violations(), 2);
}

SCENARIO(recording_after_a_killed_recorder, "cudaEventRecord: the last recorder died") {
    const struct release release = start_release();
    OK(cudaEventRecord(release.event, NULL));
    settle();
    EXPECT(cudaStreamQuery(NULL), cudaErrorNotReady);
    peer_kill(release.peer);
    OK(cudaDeviceSynchronize());
}

SCENARIO(use_after_the_exporter_destroyed_it, "exporter has destroyed") {
    const struct release release = start_release();
    OK(cudaEventDestroy(release.event));
    peer_signal(release.peer.fd);
    peer_signal(release.peer.fd);
    EXPECT(peer_join(release.peer), EXIT_FAILURE);
}

SCENARIO(ipc_events_have_rules_and_a_limit, NULL) {
    cudaEvent_t event;
    cudaIpcEventHandle_t handle;
    EXPECT(cudaEventCreateWithFlags(&event, cudaEventInterprocess), cudaErrorInvalidValue);
    EXPECT(cudaIpcGetEventHandle(&handle, new_event(0)), cudaErrorInvalidResourceHandle);
    for (int i = 0; i < 1000; i++)
        OK(cudaIpcGetEventHandle(&handle, new_event(cudaEventInterprocess)));
    EXPECT(cudaIpcOpenEventHandle(&event, handle), cudaErrorDeviceUninitialized);
    EXPECT(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming),
           cudaErrorMemoryAllocation);
}

/* What the headers turn the plain names into under --default-stream per-thread. */
cudaError_t cudaMemset_ptds(void *address, int byte, size_t size);
cudaError_t cudaStreamQuery_ptsz(cudaStream_t stream);
cudaError_t cudaStreamGetId_ptsz(cudaStream_t stream, unsigned long long *id);

SCENARIO(stream_zero_follows_the_symbol, NULL) {
    unsigned long long twin, per_thread, plain;
    OK(cudaStreamGetId_ptsz(NULL, &twin));
    OK(cudaStreamGetId(cudaStreamPerThread, &per_thread));
    OK(cudaStreamGetId(NULL, &plain));
    EXPECT(twin == per_thread && twin != plain, true);
    EXPECT(cudasim()->calls("cudaStreamGetId"), 3);
    /* On the legacy stream, the memset would wait for this blocking one. */
    char *block = new_block(MIB);
    cudaStream_t blocking = new_stream(0);
    hold(blocking);
    OK(cudaMemset_ptds(block, 1, MIB));
    OK(cudaStreamSynchronize(cudaStreamPerThread));
    char byte = 0;
    OK(cudaMemcpyAsync(&byte, block, 1, cudaMemcpyDefault, cudaStreamPerThread));
    EXPECT(byte, 1);
    EXPECT(cudaStreamQuery_ptsz(blocking), cudaErrorNotReady);
}

static const struct test tests[] = {
    TEST(stream_zero_follows_the_symbol),
    TEST(work_finishes_late_and_unasked),
    TEST(a_gate_times_out),
    TEST(the_legacy_stream_orders_blocking_streams_only),
    TEST(handles_return_but_ids_do_not),
    TEST(use_after_destroy),
    TEST(a_queued_wait_keeps_the_old_record),
    TEST(streams_belong_to_a_device),
    TEST(unordered_streams_clash),
    TEST(ordered_disjoint_and_reading_users_do_not),
    TEST(unordered_processes_clash),
    TEST(a_completed_ipc_event_orders_processes),
    TEST(a_wait_on_an_ipc_event_orders_processes),
    TEST(recording_again_too_soon),
    TEST(a_killed_recorder_reads_complete_but_its_kernel_lives),
    TEST(a_killed_recorder_may_stay_pending),
    TEST(a_killed_recorder_may_give_an_error),
    TEST(waiting_for_a_killed_recorder),
    TEST(recording_after_a_killed_recorder),
    TEST(use_after_the_exporter_destroyed_it),
    TEST(ipc_events_have_rules_and_a_limit),
};
TESTS_MAIN("cudasim streams", tests)
