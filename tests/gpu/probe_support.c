/* Steps that many probes share. */
#include "tests/gpu/probe.h"

#include <grp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

enum { NOBODY = 65534, PATTERN = 0x600dcafe };

double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

cudaError_t observe_code(const char *what, cudaError_t code) {
    observe("%s: %s (%d)", what, cudaGetErrorName(code), code);
    return code;
}

void observe_time(const char *what, double us) {
    if (!cudasim())
        observe("%s: %.1f us", what, us);
}

void skip_on_simulator(const char *why) {
    if (cudasim())
        skip(why);
}

void skip_unless_root(void) {
    if (geteuid() != 0)
        skip("only root can start a process as another user or in another namespace");
}

void become_another_user(void) {
    if (setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0)
        skip("this process may not change its user");
    /* Changing user has cleared this. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

bool is_under_mps(void) {
    int enabled = 0;
#if CUDART_VERSION >= 12030
    cudaDeviceGetAttribute(&enabled, cudaDevAttrMpsEnabled, 0);
#endif
    return enabled || getenv("CUDA_MPS_PIPE_DIRECTORY");
}

void *send_segment(int fd, size_t size) {
    void *segment;
    cudaIpcMemHandle_t handle;
    MUST(cudaMalloc(&segment, size));
    MUST(cudaIpcGetMemHandle(&handle, segment));
    PEER_SEND(fd, handle);
    return segment;
}

cudaError_t open_segment(cudaIpcMemHandle_t handle, void **segment) {
    return cudaIpcOpenMemHandle(segment, handle, cudaIpcMemLazyEnablePeerAccess);
}

void *receive_segment(int fd) {
    void *segment;
    cudaIpcMemHandle_t handle;
    PEER_RECEIVE(fd, handle);
    MUST(open_segment(handle, &segment));
    return segment;
}

cudaEvent_t new_ipc_event(void) {
    cudaEvent_t event;
    MUST(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
    return event;
}

cudaEvent_t send_event(int fd) {
    cudaEvent_t event = new_ipc_event();
    cudaIpcEventHandle_t handle;
    MUST(cudaIpcGetEventHandle(&handle, event));
    PEER_SEND(fd, handle);
    return event;
}

cudaEvent_t receive_event(int fd) {
    cudaEvent_t event;
    cudaIpcEventHandle_t handle;
    PEER_RECEIVE(fd, handle);
    MUST(cudaIpcOpenEventHandle(&event, handle));
    return event;
}

cudaStream_t new_stream(void) {
    cudaStream_t stream;
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

uint32_t *hold_stream(cudaStream_t stream, unsigned ms) {
    uint32_t *gate;
    MUST(kernels_load());
    MUST(kernel_word_new(&gate));
    MUST(kernel_gate(gate, ms, stream));
    return gate;
}

bool segment_works(void *segment) {
    uint32_t *wrong;
    return !kernel_word_new(&wrong) && !kernel_fill(segment, SEGMENT_BYTES, 0, PATTERN, NULL) &&
           !kernel_check(segment, SEGMENT_BYTES, 0, PATTERN, wrong, NULL) &&
           !cudaStreamSynchronize(NULL) && kernel_word_read(wrong) == 0;
}

void *new_shared_page(void) {
    void *page = mmap(NULL, (size_t)getpagesize(), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    MUST(page == MAP_FAILED);
    return page;
}
