/* GPU memory: cudaMalloc, exported with cudaIpc and fenced with IPC events. */
#include <cuda_runtime_api.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/backend.h"

_Static_assert(sizeof(cudaIpcMemHandle_t) == WIRE_HANDLE_BYTES, "handles travel as bytes");
_Static_assert(sizeof(cudaIpcEventHandle_t) == WIRE_HANDLE_BYTES, "handles travel as bytes");

static cudaError_t allocate(struct resource *resource, uint64_t size) {
    cudaError_t status = cudaMalloc(&resource->object, size);
    if (status != cudaSuccess)
        return status;
    cudaIpcMemHandle_t handle;
    status = cudaIpcGetMemHandle(&handle, resource->object);
    if (status == cudaSuccess)
        memcpy(resource->handle, &handle, sizeof handle);
    else
        cudaFree(resource->object);
    return status;
}

static cudaError_t create_event(struct resource *resource) {
    cudaEvent_t event;
    cudaError_t status =
        cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming);
    if (status != cudaSuccess)
        return status;
    cudaIpcEventHandle_t handle;
    status = cudaIpcGetEventHandle(&handle, event);
    if (status != cudaSuccess) {
        cudaEventDestroy(event);
        return status;
    }
    memcpy(resource->handle, &handle, sizeof handle);
    resource->object = event;
    return cudaSuccess;
}

static cudaError_t call_driver(struct job *job) {
    switch (job->kind) {
    case JOB_ALLOCATE:
        return allocate(job->resource, job->size);
    case JOB_FREE:
        return cudaFree(job->resource->object);
    case JOB_CREATE_EVENT:
        return create_event(job->resource);
    case JOB_QUERY_EVENT:
        return cudaEventQuery(job->resource->object);
    case JOB_DESTROY_EVENT:
        return cudaEventDestroy(job->resource->object);
    case JOB_MEASURE:
        break;
    }
    return cudaSuccess;
}

static void run(const struct device *device, struct job *job) {
    /* The first job creates the context, so a GPU that nobody asks for costs nothing. */
    cudaError_t status = cudaSetDevice(device->ordinal);
    if (status == cudaSuccess) {
        status = call_driver(job);
        size_t free_bytes, total_bytes;
        if ((job->kind == JOB_ALLOCATE || job->kind == JOB_FREE || job->kind == JOB_MEASURE) &&
            cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess)
            job->free_bytes = free_bytes;
    }
    if (status == cudaSuccess)
        return;
    job->result = status == cudaErrorNotReady           ? -EAGAIN
                  : status == cudaErrorMemoryAllocation ? -ENOMEM
                                                        : -EIO;
    job->reason = job->result == -ENOMEM
                      ? "the GPU is full: contexts and programs outside gpucache hold the rest"
                      : cudaGetErrorString(status);
    cudaGetLastError();
}

static bool describe(int ordinal, struct device *device, struct error *why_not) {
    static const struct backend backend = {"ipc", WIRE__KIND__KIND_CUDA, run};
    struct cudaDeviceProp properties;
    int mode = cudaComputeModeDefault;
    cudaError_t status = cudaGetDeviceProperties(&properties, ordinal);
    if (status == cudaSuccess)
        status = cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, ordinal);
    if (status != cudaSuccess || mode != cudaComputeModeDefault) {
        error_append(why_not, "%scuda:%d is not served: %s", why_not->text[0] ? "; " : "", ordinal,
                     status != cudaSuccess ? cudaGetErrorString(status)
                                           : "in its compute mode the daemon would lock its "
                                             "clients out; run nvidia-smi -c DEFAULT");
        return false;
    }
    *device = (struct device){
        .backend = &backend, .ordinal = ordinal, .total_bytes = properties.totalGlobalMem};
    snprintf(device->name, sizeof device->name, "cuda:%hu", (unsigned short)ordinal);
    text_clean(device->product, sizeof device->product, properties.name);
    memcpy(device->uuid, properties.uuid.bytes, sizeof device->uuid);
    return true;
}

unsigned ipc_find_devices(struct device *devices, unsigned room, struct error *why_not) {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    why_not->text[0] = '\0';
    if (status == cudaErrorInsufficientDriver)
        error_set(why_not, 0, "no NVIDIA driver is installed, or it is too old for CUDA %d",
                  CUDART_VERSION / 1000);
    else if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0))
        error_set(why_not, 0,
                  "the driver shows no device; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    else if (status != cudaSuccess)
        error_set(why_not, 0, "CUDA does not start: %s", cudaGetErrorString(status));

    unsigned found = 0;
    for (int ordinal = 0; status == cudaSuccess && ordinal < count && found < room; ordinal++)
        found += describe(ordinal, &devices[found], why_not);
    return found;
}
