/* The runtime's calls. Any that is missing here reaches the real library, which fails. */
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/bytes.h"
#include "tests/bench/standin/standin.h"

/* ---- Counts: a row for each thread, so that counting makes no contention ---- */

enum { ROWS = 1024, ROW_WORDS = 16 };

static uint64_t private_rows[ROWS][ROW_WORDS];
/* The first row holds only the number of rows taken. */
static uint64_t (*rows)[ROW_WORDS] = private_rows;
static __thread uint64_t *own_row __attribute__((tls_model("initial-exec")));
static size_t total_bytes = 256 * GIB;

__attribute__((constructor)) static void read_environment(void) {
    const char *bytes = getenv("STANDIN_BYTES"), *path = getenv("STANDIN_COUNTS");
    if (bytes)
        total_bytes = strtoull(bytes, NULL, 10);
    if (!path)
        return;
    const int file = open(path, O_RDWR | O_CLOEXEC);
    rows = mmap(NULL, sizeof private_rows, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (rows == MAP_FAILED)
        abort();
    close(file);
}

void count(enum call call) {
    if (!own_row)
        own_row = rows[1 + __atomic_fetch_add(&rows[0][0], 1, __ATOMIC_RELAXED) % (ROWS - 1)];
    own_row[call]++;
}

/* ---- Memory ---- */

static atomic_size_t used_bytes;
static pthread_mutex_t ranges_lock = PTHREAD_MUTEX_INITIALIZER;
static void *ranges;

struct range {
    uintptr_t address;
    size_t size;
};

size_t device_bytes(void) {
    return total_bytes;
}

bool device_take(size_t size) {
    if (atomic_fetch_add(&used_bytes, size) + size <= total_bytes)
        return true;
    device_give(size);
    return false;
}

void device_give(size_t size) {
    atomic_fetch_sub(&used_bytes, size);
}

uintptr_t new_addresses(size_t size) {
    static atomic_uintptr_t next = (uintptr_t)1 << 40;
    return atomic_fetch_add(&next, (size / SEGMENT_UNIT + 2) * SEGMENT_UNIT);
}

static int by_address(const void *left, const void *right) {
    const struct range *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static struct range *find_range(void *address, bool removes) {
    const struct range key = {(uintptr_t)address, 0};
    pthread_mutex_lock(&ranges_lock);
    struct range **node = tfind(&key, &ranges, by_address), *range = node ? *node : NULL;
    if (removes)
        tdelete(&key, &ranges, by_address);
    pthread_mutex_unlock(&ranges_lock);
    return range;
}

cudaError_t cudaMalloc(void **address, size_t size) {
    count(ALLOCATE);
    struct range *range = malloc(sizeof *range);
    if (!range || !device_take(size)) {
        free(range);
        return cudaErrorMemoryAllocation;
    }
    *range = (struct range){new_addresses(size), size};
    *address = (void *)range->address;
    pthread_mutex_lock(&ranges_lock);
    if (!tsearch(range, &ranges, by_address))
        abort();
    pthread_mutex_unlock(&ranges_lock);
    return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    if (!address)
        return cudaSuccess;
    count(FREE);
    struct range *range = find_range(address, true);
    if (!range)
        return cudaErrorInvalidValue;
    device_give(range->size);
    free(range);
    return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *address) {
    const struct range *range = find_range(address, false);
    if (!range)
        return cudaErrorInvalidValue;
    *handle = (cudaIpcMemHandle_t){0};
    memcpy(handle, &range->size, sizeof range->size);
    return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void **address, cudaIpcMemHandle_t handle, unsigned flags) {
    size_t size;
    count(OPEN);
    memcpy(&size, &handle, sizeof size);
    *address = (void *)new_addresses(size);
    return cudaSuccess;
}

/* ---- The rest ---- */

void *new_handle(void) {
    static atomic_uintptr_t next = 0x10000;
    return (void *)atomic_fetch_add(&next, 0x100);
}

#define SUCCEEDS(signature, ...)                                                                   \
    cudaError_t signature {                                                                        \
        __VA_ARGS__;                                                                               \
        return cudaSuccess;                                                                        \
    }

/* clang-format off */
SUCCEEDS(cudaIpcCloseMemHandle(void *address), count(CLOSE))
SUCCEEDS(cudaMemset(void *address, int byte, size_t size), count(ZERO))
SUCCEEDS(cudaMemGetInfo(size_t *unused, size_t *total),
         *unused = excess(total_bytes, used_bytes), *total = total_bytes)

SUCCEEDS(cudaGetLastError(void), )
SUCCEEDS(cudaPeekAtLastError(void), )
SUCCEEDS(cudaDriverGetVersion(int *version), *version = CUDART_VERSION)
SUCCEEDS(cudaGetDeviceCount(int *devices), *devices = 1)
SUCCEEDS(cudaGetDevice(int *device), *device = 0)
SUCCEEDS(cudaSetDevice(int device), )
SUCCEEDS(cudaDeviceReset(void), )
SUCCEEDS(cudaDeviceSynchronize(void), )
SUCCEEDS(cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int device), *value = 0)
SUCCEEDS(cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device),
         *properties = (struct cudaDeviceProp){.name = "stand-in", .totalGlobalMem = total_bytes})

SUCCEEDS(cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags), *stream = new_handle())
SUCCEEDS(cudaDeviceGetStreamPriorityRange(int *least, int *most), *least = 0, *most = -3)
SUCCEEDS(cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority),
         *stream = new_handle())
SUCCEEDS(cudaStreamDestroy(cudaStream_t stream), )
SUCCEEDS(cudaStreamQuery(cudaStream_t stream), )
SUCCEEDS(cudaStreamSynchronize(cudaStream_t stream), )
SUCCEEDS(cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags), )
SUCCEEDS(cudaStreamGetId(cudaStream_t stream, unsigned long long *id), *id = (uintptr_t)stream)
SUCCEEDS(cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status),
         *status = cudaStreamCaptureStatusNone)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode), )

SUCCEEDS(cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags), *event = new_handle())
SUCCEEDS(cudaEventDestroy(cudaEvent_t event), )
SUCCEEDS(cudaEventRecord(cudaEvent_t event, cudaStream_t stream), count(RECORD))
SUCCEEDS(cudaEventQuery(cudaEvent_t event), )
SUCCEEDS(cudaEventSynchronize(cudaEvent_t event), )
SUCCEEDS(cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event),
         *handle = (cudaIpcEventHandle_t){0})
SUCCEEDS(cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle),
         *event = new_handle())
/* clang-format on */
