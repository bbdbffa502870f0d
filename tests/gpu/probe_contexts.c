/* Probes of how the end of a context shows, and of what works without one. */
#include "tests/gpu/probe.h"

#include <pthread.h>
#include <string.h>

enum { PATTERN = 0x1badcafe };

static CUcontext current(void) {
    CUcontext context;
    MUST(load_driver()->context_current(&context));
    return context;
}

static unsigned long long id_of(CUcontext context) {
    unsigned long long id;
    MUST(load_driver()->context_id(context, &id));
    return id;
}

/* As the library decides it. */
static bool has_ended(const char *what, CUcontext context, unsigned long long id) {
    unsigned long long now = 0;
    const CUresult result = load_driver()->context_id(context, &now);
    observe("%s: cuCtxGetId gave %d, and the id %llu for %llu", what, result, now, id);
    return result == CUDA_SUCCESS
               ? now != id
               : result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT;
}

static CUcontext push_new_context(void) {
    PFN_cuCtxCreate_v11040 create;
    CUcontext context;
    find_newer_driver_call("cuCtxCreate", 11040, (void *)&create);
    MUST(create(&context, NULL, 0, 0, 0));
    return context;
}

static void reset_changes_ids(void) {
    unsigned long long old_stream, new_one;
    CUdevice device = -1;
    need_context();
    CUcontext context = current();
    const unsigned long long id = id_of(context);
    MUST(cudaStreamGetId(new_stream(), &old_stream));
    MUST(cudaDeviceReset());
    bool agrees = has_ended("after the reset", context, id);
    agrees &= has_ended("the current one", NULL, id);
    observe("cuCtxGetDevice gave %d", load_driver()->context_device(&device));
    MUST(cudaStreamGetId(new_stream(), &new_one));
    agrees &= has_ended("once it is made anew", context, id);
    observe("it has %s handle", current() == context ? "the same" : "another");
    conclude(agrees && new_one != old_stream);
}

static void destroyed_context(void) {
    PFN_cuCtxDestroy_v4000 destroy;
    find_driver_call("cuCtxDestroy", (void *)&destroy);
    CUcontext context = push_new_context();
    const unsigned long long id = id_of(context);
    MUST(destroy(context));
    const bool agrees = has_ended("once it is destroyed", context, id);
    push_new_context();
    conclude(has_ended("after the next is made", context, id) && agrees);
}

static void export_segment(int fd) {
    send_segment(fd, SEGMENT_BYTES);
    peer_await(fd);
}

static void *open_by_driver(cudaIpcMemHandle_t handle) {
    CUipcMemHandle same;
    CUdeviceptr address;
    memcpy(&same, &handle, sizeof same);
    MUST(load_driver()->ipc_open(&address, same, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    return (void *)address;
}

static void reset_closes_imports(void) {
    cudaIpcMemHandle_t handle;
    struct cudaPointerAttributes attributes;
    peer_receive(peer_start(export_segment).fd, &handle, sizeof handle);
    need_context();
    void *segment = open_by_driver(handle);
    bool agrees = segment_works(segment);
    MUST(cudaDeviceReset());
    MUST(cudaSetDevice(0));
    MUST(cudaPointerGetAttributes(&attributes, segment));
    observe("after the reset its address has the type %d", attributes.type);
    agrees &= attributes.type == cudaMemoryTypeUnregistered;
    conclude(segment_works(open_by_driver(handle)) && agrees);
}

static void other_contexts_memory(void) {
    void *block;
    MUST(cudaMalloc(&block, SEGMENT_BYTES));
    MUST(kernel_fill(block, SEGMENT_BYTES, 0, PATTERN, NULL));
    MUST(cudaDeviceSynchronize());
    push_new_context();
    conclude(block_holds(block, SEGMENT_BYTES, PATTERN));
}

struct errand {
    cudaStream_t stream;
    void *mapped;
    CUcontext found;
    CUresult asked, unmapped;
};

static void *run_errand(void *argument) {
    struct errand *errand = argument;
    errand->asked = load_driver()->stream_context(errand->stream, &errand->found);
    if (errand->mapped)
        errand->unmapped = driver_unmap((CUdeviceptr)errand->mapped, SEGMENT_BYTES);
    return NULL;
}

static struct errand without_a_context(struct errand errand) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, run_errand, &errand));
    pthread_join(thread, NULL);
    return errand;
}

static void no_current_context(void) {
    cudaGraph_t graph;
    cudaStream_t stream = new_stream();
    const struct errand idle = without_a_context((struct errand){
        .stream = stream, .mapped = map_vmm(new_vmm(SEGMENT_BYTES), SEGMENT_BYTES)});
    observe("cuStreamGetCtx gave %d, and cuMemUnmap %d", idle.asked, idle.unmapped);
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    const struct errand capturing = without_a_context((struct errand){.stream = stream});
    observe("in a capture cuStreamGetCtx gave %d", capturing.asked);
    conclude(!observe_code("the capture's end", cudaStreamEndCapture(stream, &graph)) &&
             !idle.unmapped && idle.found == current() && capturing.found == current());
}

struct hit {
    CUcontext context;
    cudaStream_t stream;
    cudaEvent_t event;
    bool works;
};

static void *make_hits_calls(void *argument) {
    struct hit *hit = argument;
    const struct driver *driver = load_driver();
    CUstreamCaptureStatus status;
    unsigned long long id;
    MUST(driver->context_push(hit->context));
    hit->works &= !driver->context_id(NULL, &id) && !driver->is_capturing(hit->stream, &status) &&
                  !driver->event_record(hit->event, hit->stream);
    MUST(driver->context_pop(&(CUcontext){NULL}));
    return NULL;
}

static void hit_spares_captures(void) {
    cudaStream_t capturing = new_stream();
    struct hit hit = {.context = current(), .stream = new_stream(), .works = true};
    cudaGraph_t graph;
    pthread_t thread;
    MUST(cudaEventCreateWithFlags(&hit.event, cudaEventDisableTiming));
    MUST(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    make_hits_calls(&hit);
    MUST(pthread_create(&thread, NULL, make_hits_calls, &hit));
    pthread_join(thread, NULL);
    conclude(!observe_code("the capture's end", cudaStreamEndCapture(capturing, &graph)) &&
             hit.works);
}

const struct probe context_probes[] = {
    {"hit-spares-captures", "a hit's calls spoil no global capture on another stream", true,
     hit_spares_captures},
    {"reset-changes-ids", "a reset shows in the ids of the context and its streams", true,
     reset_changes_ids},
    {"destroyed-context", "a destroyed context's handle can be asked for its id", true,
     destroyed_context},
    {"reset-closes-imports", "the driver opens the runtime's handle, and a reset closes it", true,
     reset_closes_imports},
    {"no-current-context", "a thread with no context can unmap, and find a stream's", true,
     no_current_context},
    {"other-contexts-memory", "a kernel reads the memory of another context on its GPU", false,
     other_contexts_memory},
    {0},
};
