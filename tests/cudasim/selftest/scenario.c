#include "scenario.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { SCENARIO_TIMEOUT_S = 120, GATE_TIMEOUT_MS = 60000, SETTLE_US = 20000 };

static void (*scenario_body)(void);
static char folder[PATH_MAX];

static void run_body(int fd) {
    (void)fd;
    alarm(SCENARIO_TIMEOUT_S);
    setenv("CUDASIM_DIR", folder, 1);
    setenv("CUDASIM_DEVICES", "64,32", 1);
    unsetenv("CUDASIM_DELAY_US");
    unsetenv("CUDASIM_SEED");
    unsetenv("CUDASIM_STRICT");
    unsetenv("CUDA_VISIBLE_DEVICES");
    scenario_body();
}

static unsigned check_violations(const char *expected) {
    char path[PATH_MAX + sizeof "/violations"], line[1024];
    snprintf(path, sizeof path, "%s/violations", folder);
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    unsigned count = 0;
    for (; fgets(line, sizeof line, file); count++)
        CHECK_HAS(line, expected ? expected : "no violation at all");
    fclose(file);
    return count;
}

void scenario_run(void (*body)(void), const char *violation) {
    REQUIRE(cudasim());
    const char *temporary = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/cudasim-XXXXXX", temporary ? temporary : "/tmp");
    REQUIRE(mkdtemp(folder) && chmod(folder, 0777) == 0);
    scenario_body = body;
    CHECK_EQ(peer_join(peer_start(run_body)), 0);
    CHECK_EQ(check_violations(violation) > 0, violation != NULL);
    remove_folder(folder);
}

void scenario_expect(long long actual, long long expected, const char *what, const char *file,
                     int line) {
    if (actual == expected)
        return;
    fprintf(stderr, "  %s:%d: %s is %lld, not %lld\n", file, line, what, actual, expected);
    _exit(EXIT_FAILURE);
}

char *new_block(size_t size) {
    void *block;
    OK(cudaMalloc(&block, size));
    return block;
}

cudaStream_t new_stream(unsigned flags) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

cudaEvent_t new_event(unsigned flags) {
    cudaEvent_t event;
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | flags));
    return event;
}

uint32_t *new_word(void) {
    uint32_t *word;
    OK(kernel_word_new(&word));
    return word;
}

uint32_t *hold(cudaStream_t stream) {
    uint32_t *gate = new_word();
    OK(kernel_gate(gate, GATE_TIMEOUT_MS, stream));
    return gate;
}

uint32_t mismatches(const void *block, size_t size, uint32_t pattern) {
    uint32_t *word = new_word();
    OK(kernel_check(block, size, 0, pattern, word, NULL));
    OK(cudaStreamSynchronize(NULL));
    const uint32_t count = kernel_word_read(word);
    OK(kernel_word_free(word));
    return count;
}

void settle(void) {
    usleep(SETTLE_US);
}

void (*entry_point(const char *name, unsigned version))(void) {
    void (*function)(void);
#if CUDART_VERSION >= 12050
    OK(cudaGetDriverEntryPointByVersion(name, (void **)&function, version, 0, NULL));
#else
    (void)version;
    OK(cudaGetDriverEntryPoint(name, (void **)&function, 0, NULL));
#endif
    return function;
}

CUmemAllocationProp shareable(int device) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

CUmemGenericAllocationHandle new_handle(size_t size) {
    const CUmemAllocationProp properties = shareable(0);
    CUmemGenericAllocationHandle handle;
    OK(driver_get()->create(&handle, size, &properties, 0));
    return handle;
}

char *map_handle(CUmemGenericAllocationHandle handle, size_t size) {
    CUdeviceptr address;
    OK(driver_map(&address, handle, size, 0));
    return (char *)address;
}

int new_descriptor(size_t size, uint32_t pattern) {
    const CUmemGenericAllocationHandle handle = new_handle(size);
    char *block = map_handle(handle, size);
    int descriptor;
    OK(kernel_fill(block, size, 0, pattern, NULL));
    OK(cudaDeviceSynchronize());
    OK(driver_unmap((CUdeviceptr)block, size));
    OK(driver_get()->export_handle(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                   0));
    OK(driver_get()->release(handle));
    return descriptor;
}

CUresult import_descriptor(CUmemGenericAllocationHandle *handle, int descriptor) {
    return driver_get()->import_handle(handle, (void *)(intptr_t)descriptor,
                                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

char *map_descriptor(int descriptor, size_t size) {
    CUmemGenericAllocationHandle handle;
    OK(import_descriptor(&handle, descriptor));
    char *block = map_handle(handle, size);
    OK(driver_get()->release(handle));
    return block;
}

char *export_block(int fd, size_t size) {
    char *block = new_block(size);
    cudaIpcMemHandle_t handle;
    OK(cudaIpcGetMemHandle(&handle, block));
    PEER_SEND(fd, handle);
    return block;
}

char *import_block(int fd) {
    cudaIpcMemHandle_t handle;
    void *block;
    PEER_RECEIVE(fd, handle);
    OK(cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess));
    return block;
}

cudaEvent_t export_event(int fd) {
    cudaEvent_t event = new_event(cudaEventInterprocess);
    cudaIpcEventHandle_t handle;
    OK(cudaIpcGetEventHandle(&handle, event));
    PEER_SEND(fd, handle);
    return event;
}

cudaEvent_t import_event(int fd) {
    cudaIpcEventHandle_t handle;
    cudaEvent_t event;
    PEER_RECEIVE(fd, handle);
    OK(cudaIpcOpenEventHandle(&event, handle));
    return event;
}
