/* The actor's streams, kernels and graph. */
#include <string.h>

#include "common/bytes.h"
#include "common/driver.h"
#include "common/macros.h"
#include "tests/cudasim/cudasim.h"
#include "tests/gpu/kernels.h"
#include "tests/system/actor/actor.h"
#include "tests/system/actor/runtime.h"

#define CUDA(call) must_succeed(call, #call)

enum { GATE_TIMEOUT_MS = 60000 };
enum stream_kind { LEGACY, ATTACHED, UNKNOWN, PER_THREAD, STREAM_KINDS };

static const char *const stream_names[] = {"legacy", "attached", "unknown", "per-thread"};
static cudaStream_t streams[STREAM_KINDS];
static cudaEvent_t handover;
static uint32_t *mismatches, *gate;
static gpucache_graph graph_memory;
static cudaGraphExec_t graph;

static void must_succeed(cudaError_t status, const char *call) {
    if (status != cudaSuccess)
        actor_fail(call, cudaGetErrorString(status));
}

static const struct cudasim *simulator(void) {
    const struct cudasim *found = cudasim();
    if (!found)
        actor_fail("this command", "it needs the simulator");
    return found;
}

static void fill(const struct block *block) {
    CUDA(kernel_fill(block->address, block->size, block_stride(block), block->pattern,
                     block->stream));
}

static void check(const struct block *block) {
    CUDA(kernel_check(block->address, block->size, block_stride(block), block->pattern, mismatches,
                      block->stream));
}

static unsigned finish(void) {
    CUDA(cudaDeviceSynchronize());
    return kernel_word_read(mismatches);
}

static void wander(uint64_t dice) {
    actor.stream = streams[dice % STREAM_KINDS];
    if (dice / STREAM_KINDS % 8 == 0)
        CUDA(kernel_delay(2, actor.stream));
}

static void follow(struct block *block) {
    if (block->stream == actor.stream)
        return;
    CUDA(cudaEventRecord(handover, block->stream));
    CUDA(cudaStreamWaitEvent(actor.stream, handover, 0));
    block->stream = actor.stream;
}

const struct engine *gpu_engine(int device) {
    static const struct engine engine = {fill, check, finish, wander, follow};
    if (gate)
        return &engine;
    CUDA(cudaSetDevice(device));
    CUDA(kernels_load());
    CUDA(kernel_word_new(&mismatches));
    CUDA(kernel_word_new(&gate));
    CUDA(cudaEventCreateWithFlags(&handover, cudaEventDisableTiming));
    CUDA(cudaStreamCreateWithFlags(&streams[ATTACHED], cudaStreamNonBlocking));
    CUDA(cudaStreamCreateWithFlags(&streams[UNKNOWN], cudaStreamNonBlocking));
    streams[PER_THREAD] = cudaStreamPerThread;
    if (gpucache_stream_attach(streams[ATTACHED]) < 0)
        actor_fail("attach", gpucache_last_error());
    return &engine;
}

long long gpu_mappings(void) {
    struct cudasim_leaks open;
    simulator()->leaks(&open);
    return open.imports;
}

/* ---- Commands ---- */

static long long runtime(const struct words *words) {
    (void)words;
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0)
        return RUNTIME_NONE;
    return cudasim() ? RUNTIME_SIMULATED : RUNTIME_REAL;
}

static long long choose_stream(const struct words *words) {
    for (size_t i = 0; i < LENGTH(stream_names); i++) {
        if (strcmp(stream_names[i], words->text[0]) == 0) {
            actor.stream = streams[i];
            return 0;
        }
    }
    actor_fail(words->text[0], "no such stream");
}

static long long replace_unknown_stream(const struct words *words) {
    (void)words;
    CUDA(cudaStreamDestroy(streams[UNKNOWN]));
    CUDA(cudaStreamCreateWithFlags(&streams[UNKNOWN], cudaStreamNonBlocking));
    actor.stream = streams[UNKNOWN];
    return 0;
}

static long long hold_stream(const struct words *words) {
    (void)words;
    CUDA(kernel_gate(gate, GATE_TIMEOUT_MS, actor.stream));
    return 0;
}

static long long resume_stream(const struct words *words) {
    (void)words;
    if (!kernel_gate_open(gate))
        actor_fail("resume", "the gate had timed out");
    return 0;
}

static long long begin_capture(const struct words *words) {
    (void)words;
    const int r = gpucache_capture_begin(actor.stream, &graph_memory);
    if (r == 0)
        CUDA(cudaStreamBeginCapture(actor.stream, cudaStreamCaptureModeGlobal));
    return r;
}

static long long end_capture(const struct words *words) {
    (void)words;
    cudaGraph_t captured;
    CUDA(cudaStreamEndCapture(actor.stream, &captured));
    const int r = gpucache_capture_end(actor.stream);
    CUDA(cudaGraphInstantiate(&graph, captured, 0));
    CUDA(cudaGraphDestroy(captured));
    return r;
}

static long long capture_unannounced(const struct words *words) {
    cudaGraph_t captured;
    return words->number[0] ? cudaStreamBeginCapture(streams[UNKNOWN], cudaStreamCaptureModeGlobal)
                            : cudaStreamEndCapture(streams[UNKNOWN], &captured);
}

static long long export_block(const struct words *words) {
    struct gpucache_segment segment = {.size = sizeof segment};
    cudaIpcMemHandle_t handle;
    void *address = actor.blocks[words->number[0]].address;
    CUDA(cudaIpcGetMemHandle(&handle, address));
    return gpucache_export(address, &segment) < 0 ||
           memcmp(&handle, segment.handle, sizeof handle) != 0;
}

static long long write_from_peer(const struct words *words) {
    const struct block *block = &actor.blocks[words->number[0]];
    CUDA(cudaDeviceSynchronize());
    CUDA(cudaSetDevice(1));
    CUDA(cudaDeviceEnablePeerAccess(0, 0));
    CUDA(cudaMemset(block->address, 1, block->size));
    CUDA(cudaDeviceSynchronize());
    CUDA(cudaSetDevice(0));
    fill(block);
    return 0;
}

static long long launch_graph(const struct words *words) {
    (void)words;
    CUDA(cudaGraphLaunch(graph, actor.stream));
    return 0;
}

static long long release_graph(const struct words *words) {
    (void)words;
    return gpucache_graph_release(graph_memory, actor.stream);
}

static long long take_from_driver(const struct words *words) {
    void *address;
    return cudaMalloc(&address, (size_t)words->number[0] * MIB);
}

static long long stall(const struct words *words) {
    simulator()->stall(words->text[0], (int)words->number[1]);
    return 0;
}

static long long node_calls(const struct words *words) {
    return (long long)simulator()->node_calls(words->text[0]);
}

static long long bytes_in_use(const struct words *words) {
    return (long long)simulator()->bytes_in_use((int)words->number[0]);
}

static long long has_context(const struct words *words) {
    return simulator()->has_context(0, (pid_t)words->number[0]);
}

static long long is_mps_client(const struct words *words) {
    return simulator()->is_mps_client((pid_t)words->number[0]);
}

static long long unprotect(const struct words *words) {
    (void)words;
    return driver_get() ? driver_set_access((CUdeviceptr)actor.buffer.address, actor.buffer.size, 0,
                                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
                        : CUDA_ERROR_NOT_FOUND;
}

const struct command gpu_commands[] = {
    {"unprotect", unprotect}, /* lets kernels write to its buffer, which is of whole 2 MiB */
    {"runtime", runtime},
    {"stream", choose_stream}, /* NAME: for all later work */
    {"replace-stream", replace_unknown_stream},
    {"hold", hold_stream}, /* later work on the stream waits for "resume"; once per actor */
    {"resume", resume_stream},
    {"capture", begin_capture},
    {"end-capture", end_capture},
    {"foreign-capture", capture_unannounced}, /* 1 begins one unannounced; 0 ends it */
    {"export", export_block},                 /* SLOT: by cudaIpcGetMemHandle() */
    {"peer-write", write_from_peer},          /* SLOT: from GPU 1, with no call of the library */
    {"launch", launch_graph},
    {"release-graph", release_graph},
    {"cudaMalloc", take_from_driver}, /* MIB: as a program outside gpucache */
    /* On the simulator alone: */
    {"stall", stall},         /* FUNCTION MS */
    {"calls", node_calls},    /* FUNCTION: gives the calls by all processes */
    {"in-use", bytes_in_use}, /* DEVICE: gives the bytes taken by all processes */
    {"context", has_context}, /* PID: gives 1 if it has one on the first device */
    {"mps", is_mps_client},   /* PID */
    {0},
};
