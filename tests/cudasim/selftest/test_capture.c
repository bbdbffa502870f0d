/* Stream capture and graphs. */
#include "scenario.h"

#include <pthread.h>

static cudaStream_t begin(unsigned flags, enum cudaStreamCaptureMode mode) {
    cudaStream_t stream = new_stream(flags);
    OK(cudaStreamBeginCapture(stream, mode));
    return stream;
}

static cudaError_t end(cudaStream_t stream) {
    cudaGraph_t graph;
    return cudaStreamEndCapture(stream, &graph);
}

static cudaGraphExec_t instantiate(cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    return executable;
}

static void link_streams(cudaStream_t from, cudaStream_t to, cudaEvent_t event) {
    OK(cudaEventRecord(event, from));
    OK(cudaStreamWaitEvent(to, event, 0));
}

SCENARIO(a_forked_and_joined_graph_replays, NULL) {
    char *block = new_block(1024);
    uint32_t *wrong = new_word();
    cudaEvent_t event = new_event(0);
    cudaStream_t side = new_stream(0), stream = begin(0, cudaStreamCaptureModeGlobal);
    link_streams(stream, side, event);
    OK(kernel_fill(block, 512, 0, 5, stream));
    OK(kernel_fill(block + 512, 512, 0, 5, side));
    link_streams(side, stream, event);
    OK(kernel_check(block, 1024, 0, 6, wrong, stream));

    enum cudaStreamCaptureStatus status;
    OK(cudaStreamIsCapturing(side, &status));
    EXPECT(status, cudaStreamCaptureStatusActive);
    cudaGraphExec_t graph = instantiate(stream);
    OK(cudaDeviceSynchronize());
    EXPECT(kernel_word_read(wrong), 0);
    OK(cudaGraphLaunch(graph, stream));
    OK(cudaGraphLaunch(graph, side));
    OK(cudaGraphExecDestroy(graph));
    EXPECT(mismatches(block, 1024, 5), 0);
    EXPECT(kernel_word_read(wrong), 8);
}

SCENARIO(branches_of_a_graph_can_clash, "unordered") {
    char *block = new_block(1024);
    cudaEvent_t event = new_event(0);
    cudaStream_t side = new_stream(0), stream = begin(0, cudaStreamCaptureModeGlobal);
    link_streams(stream, side, event);
    OK(kernel_fill(block, 512, 0, 5, stream));
    OK(kernel_fill(block, 512, 0, 6, side));
    link_streams(side, stream, event);
    OK(cudaGraphLaunch(instantiate(stream), stream));
}

SCENARIO(a_replay_on_freed_memory, "not allocated") {
    char *block = new_block(1024);
    cudaStream_t stream = begin(0, cudaStreamCaptureModeGlobal);
    OK(kernel_fill(block, 512, 0, 5, stream));
    cudaGraphExec_t graph = instantiate(stream);
    OK(cudaFree(block));
    OK(cudaGraphLaunch(graph, stream));
}

SCENARIO(an_unjoined_branch_fails_the_capture, NULL) {
    cudaEvent_t event = new_event(0);
    cudaStream_t side = new_stream(0), stream = begin(0, cudaStreamCaptureModeGlobal);
    link_streams(stream, side, event);
    OK(kernel_delay(1, side));
    EXPECT(end(stream), cudaErrorStreamCaptureUnjoined);
    OK(cudaStreamQuery(side));
}

SCENARIO(an_unsafe_call_spoils_the_capture, NULL) {
    void *block;
    enum cudaStreamCaptureStatus status;
    cudaStream_t stream = begin(0, cudaStreamCaptureModeThreadLocal);
    EXPECT(cudaMalloc(&block, MIB), cudaErrorStreamCaptureUnsupported);
    OK(cudaStreamIsCapturing(stream, &status));
    EXPECT(status, cudaStreamCaptureStatusInvalidated);
    EXPECT(kernel_delay(1, stream), cudaErrorStreamCaptureInvalidated);
    EXPECT(end(stream), cudaErrorStreamCaptureInvalidated);
    new_block(MIB);
}

struct bystander {
    enum cudaStreamCaptureMode mode;
    cudaError_t result;
};

static void *make_unsafe_call(void *argument) {
    struct bystander *bystander = argument;
    cudaEvent_t event;
    OK(cudaThreadExchangeStreamCaptureMode(&bystander->mode));
    EXPECT(bystander->mode, cudaStreamCaptureModeGlobal);
    bystander->result = cudaEventCreate(&event);
    return NULL;
}

static bool is_disturbed(enum cudaStreamCaptureMode capture, enum cudaStreamCaptureMode other) {
    struct bystander bystander = {.mode = other};
    pthread_t thread;
    cudaStream_t stream = begin(0, capture);
    EXPECT(pthread_create(&thread, NULL, make_unsafe_call, &bystander), 0);
    pthread_join(thread, NULL);
    EXPECT(end(stream), bystander.result ? cudaErrorStreamCaptureInvalidated : cudaSuccess);
    return bystander.result == cudaErrorStreamCaptureUnsupported;
}

SCENARIO(only_a_global_capture_binds_other_threads, NULL) {
    EXPECT(is_disturbed(cudaStreamCaptureModeGlobal, cudaStreamCaptureModeGlobal), true);
    EXPECT(is_disturbed(cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed), false);
    EXPECT(is_disturbed(cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal), false);
    EXPECT(is_disturbed(cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeGlobal), false);
}

SCENARIO(some_calls_are_invalid_in_any_mode, NULL) {
    cudaEvent_t event = new_event(0);
    cudaStream_t stream = begin(0, cudaStreamCaptureModeRelaxed);
    new_block(MIB);
    OK(cudaEventRecord(event, stream));
    EXPECT(cudaEventQuery(event), cudaErrorCapturedEvent);
    EXPECT(end(stream), cudaErrorStreamCaptureInvalidated);

    stream = begin(0, cudaStreamCaptureModeRelaxed);
    EXPECT(cudaStreamQuery(stream), cudaErrorStreamCaptureUnsupported);
    EXPECT(end(stream), cudaErrorStreamCaptureInvalidated);

    unsigned long long id;
    stream = begin(0, cudaStreamCaptureModeRelaxed);
    EXPECT(cudaStreamGetId(stream, &id), cudaErrorStreamCaptureUnsupported);
    EXPECT(end(stream), cudaErrorStreamCaptureInvalidated);

    stream = begin(0, cudaStreamCaptureModeRelaxed);
    EXPECT(cudaDeviceSynchronize(), cudaErrorStreamCaptureUnsupported);
    EXPECT(end(stream), cudaErrorStreamCaptureInvalidated);

    OK(cudaEventRecord(event, NULL));
    stream = begin(0, cudaStreamCaptureModeRelaxed);
    EXPECT(cudaStreamWaitEvent(stream, event, 0), cudaErrorStreamCaptureIsolation);
    EXPECT(end(stream), cudaErrorStreamCaptureInvalidated);
}

SCENARIO(a_blocking_capture_bars_the_legacy_stream, NULL) {
    enum cudaStreamCaptureStatus status;
    EXPECT(cudaStreamBeginCapture(NULL, cudaStreamCaptureModeRelaxed),
           cudaErrorStreamCaptureUnsupported);
    cudaStream_t stream = begin(cudaStreamNonBlocking, cudaStreamCaptureModeGlobal);
    OK(kernel_delay(0, NULL));
    OK(end(stream));

    stream = begin(0, cudaStreamCaptureModeRelaxed);
    EXPECT(cudaStreamIsCapturing(NULL, &status), cudaErrorStreamCaptureImplicit);
    OK(kernel_delay(0, stream));
    EXPECT(kernel_delay(0, NULL), cudaErrorStreamCaptureImplicit);
    EXPECT(end(stream), cudaErrorStreamCaptureInvalidated);
}

static const struct test tests[] = {
    TEST(a_forked_and_joined_graph_replays),  TEST(branches_of_a_graph_can_clash),
    TEST(a_replay_on_freed_memory),           TEST(an_unjoined_branch_fails_the_capture),
    TEST(an_unsafe_call_spoils_the_capture),  TEST(only_a_global_capture_binds_other_threads),
    TEST(some_calls_are_invalid_in_any_mode), TEST(a_blocking_capture_bars_the_legacy_stream),
};
TESTS_MAIN("cudasim capture", tests)
