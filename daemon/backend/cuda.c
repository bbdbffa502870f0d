/* GPU memory: cudaMalloc, exported with cudaIpc and fenced with IPC events; or cuMemCreate,
 * exported as a descriptor. Each function gives 0 or a CUDA error, which both APIs number alike. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/driver.h"
#include "common/procfs.h"
#include "common/text.h"
#include "daemon/backend/descriptors.h"
#include "daemon/backend/inventory.h"
#include "daemon/backend/processes.h"

_Static_assert(sizeof(cudaIpcMemHandle_t) == WIRE_HANDLE_BYTES, "handles travel as bytes");
_Static_assert(sizeof(cudaIpcEventHandle_t) == WIRE_HANDLE_BYTES, "handles travel as bytes");

#define VISIBLE_DEVICES "CUDA_VISIBLE_DEVICES"

/* Each worker has one device. */
static __thread bool has_context;

/* If the wait fails the GPU may still be writing, and *is_busy says that the memory must stay. */
static int zero(void *address, uint64_t size, bool *is_busy) {
    cudaError_t status = cudaMemset(address, 0, size);
    *is_busy = status == cudaSuccess && (status = cudaDeviceSynchronize()) != cudaSuccess;
    return (int)status;
}

/* ---- ipc ---- */

static int allocate_ipc(struct work_item *work) {
    struct resource *resource = work->resource;
    int status = (int)cudaMalloc(&resource->object, work->size);
    if (status != 0)
        return status;
    cudaIpcMemHandle_t handle;
    bool is_busy = false;
    if (work->must_zero)
        status = zero(resource->object, work->size, &is_busy);
    if (status == 0)
        status = (int)cudaIpcGetMemHandle(&handle, resource->object);
    if (status == 0)
        memcpy(resource->handle, &handle, sizeof handle);
    else if (!is_busy)
        cudaFree(resource->object);
    return status;
}

static int create_event(struct resource *resource) {
    cudaEvent_t event;
    cudaError_t status =
        cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming);
    if (status != cudaSuccess)
        return (int)status;
    cudaIpcEventHandle_t handle;
    status = cudaIpcGetEventHandle(&handle, event);
    if (status != cudaSuccess) {
        cudaEventDestroy(event);
        return (int)status;
    }
    memcpy(resource->handle, &handle, sizeof handle);
    resource->object = event;
    return 0;
}

/* ---- vmm ---- */

static CUmemAllocationProp shareable(const struct device *device) {
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, device->ordinal},
        .allocFlags.gpuDirectRDMACapable = device->can_rdma,
    };
}

/* Sets *is_busy as zero() does. */
static int copy(const struct device *device, void *address, int descriptor, uint64_t size,
                bool *is_busy) {
    const struct driver *driver = driver_get();
    CUmemGenericAllocationHandle handle;
    int status = (int)driver->import_handle(&handle, (void *)(intptr_t)descriptor,
                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (status != 0)
        return status;
    CUdeviceptr original;
    status = (int)driver_map(&original, handle, size, device->ordinal);
    driver->release(handle);
    if (status != 0)
        return status;
    status = (int)cudaMemcpy(address, (void *)original, size, cudaMemcpyDeviceToDevice);
    *is_busy = status == 0 && (status = (int)cudaDeviceSynchronize()) != 0;
    const int unmapped = *is_busy ? 0 : (int)driver_unmap(original, size);
    return status ? status : unmapped;
}

/* Either way every byte is written. */
static int fill_handle(const struct device *device, CUmemGenericAllocationHandle handle,
                       const struct work_item *work) {
    const struct resource *original = work->resource->original;
    CUdeviceptr address;
    int status = (int)driver_map(&address, handle, work->size, device->ordinal);
    if (status != 0)
        return status;
    bool is_busy = false;
    status = original ? copy(device, (void *)address, original->descriptor, work->size, &is_busy)
                      : zero((void *)address, work->size, &is_busy);
    /* What stays mapped is freed only when the process ends. */
    const int unmapped = is_busy ? 0 : (int)driver_unmap(address, work->size);
    return status ? status : unmapped;
}

/* The descriptor is all that we keep, so the segment does not depend on this process. */
static int allocate_vmm(const struct device *device, struct work_item *work) {
    const struct driver *driver = driver_get();
    const CUmemAllocationProp properties = shareable(device);
    CUmemGenericAllocationHandle handle;
    int status = (int)driver->create(&handle, work->size, &properties, 0), descriptor = -1;
    if (status != 0)
        return status;
    if (work->must_zero || work->resource->original)
        status = fill_handle(device, handle, work);
    if (status == 0)
        status =
            (int)driver->export_handle(&descriptor, handle, properties.requestedHandleTypes, 0);
    driver->release(handle);
    if (status == 0) {
        fcntl(descriptor, F_SETFD, FD_CLOEXEC);
        work->resource->descriptor = descriptor;
    }
    return status;
}

/* ---- Work items ---- */

static bool is_exclusive(int ordinal) {
    int mode = cudaComputeModeDefault;
    cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, ordinal);
    return mode != cudaComputeModeDefault;
}

static int need_context(const struct device *device) {
    if (has_context)
        return 0;
    /* The mode may have changed since we started, and our context would lock all clients out. */
    const cudaError_t status = is_exclusive(device->ordinal) ? cudaErrorDevicesUnavailable
                                                             : cudaSetDevice(device->ordinal);
    has_context = status == cudaSuccess;
    return (int)status;
}

static int drop_context(void) {
    const cudaError_t status = has_context ? cudaDeviceReset() : cudaSuccess;
    has_context = false;
    return (int)status;
}

static bool is_vmm(const struct resource *resource) {
    return resource->transport == WIRE__TRANSPORT__TRANSPORT_VMM;
}

static int call_driver(const struct device *device, struct work_item *work) {
    struct resource *resource = work->resource;
    int status;
    switch (work->kind) {
    case WORK_ALLOCATE:
        if ((status = need_context(device)) != 0)
            return status;
        return is_vmm(resource) ? allocate_vmm(device, work) : allocate_ipc(work);
    case WORK_FREE:
        if (!is_vmm(resource))
            return (int)cudaFree(resource->object);
        close(resource->descriptor);
        break;
    case WORK_CREATE_EVENT:
        status = need_context(device);
        return status ? status : create_event(resource);
    case WORK_QUERY_EVENT:
        return (int)cudaEventQuery(resource->object);
    case WORK_DESTROY_EVENT:
        return (int)cudaEventDestroy(resource->object);
    case WORK_DROP_CONTEXT:
        return drop_context();
    case WORK_MEASURE:
        return need_context(device);
    case WORK_LIST_PROCESSES:
        break;
    }
    return 0;
}

/* These last until the process ends: uncorrectable memory, link and kernel faults, and MPS's. */
static bool is_sticky(int status) {
    static const int sticky[] = {214, 220, 226, 700, 702, 710, 714, 715,
                                 716, 717, 718, 719, 721, 810, 911};
    for (size_t i = 0; i < LENGTH(sticky); i++)
        if (status == sticky[i])
            return true;
    return false;
}

static int measure(const struct device *device, struct work_item *work) {
    size_t free_bytes, total_bytes;
    const cudaError_t status = cudaMemGetInfo(&free_bytes, &total_bytes);
    if (status == cudaSuccess)
        work->free_bytes =
            device->is_integrated ? procfs_shared_free(total_bytes, free_bytes) : free_bytes;
    return (int)status;
}

static void run(const struct device *device, struct work_item *work) {
    if (work->kind == WORK_LIST_PROCESSES) {
        processes_list(device, work);
        return;
    }
    /* A context takes descriptors too, and CUDA would not say that it lacks them. */
    if (work->kind == WORK_ALLOCATE && (is_vmm(work->resource) || !has_context) &&
        !descriptors_are_left(is_vmm(work->resource) ? FOR_MEMORY : FOR_CLIENT)) {
        work->result = -ENOMEM;
        work->reason = NO_DESCRIPTORS;
        return;
    }
    int status = call_driver(device, work);
    if (has_context &&
        (work->kind == WORK_ALLOCATE || work->kind == WORK_FREE || work->kind == WORK_MEASURE)) {
        const int measured = measure(device, work);
        status = is_sticky(measured) ? measured : status;
    }
    cudaGetLastError();
    if (status == 0)
        return;
    work->result = status == cudaErrorNotReady           ? -EAGAIN
                   : status == cudaErrorMemoryAllocation ? -ENOMEM
                   : is_sticky(status)                   ? -ENOTRECOVERABLE
                                                         : -EIO;
    work->reason =
        work->result == -ENOMEM ? DEVICE_IS_FULL : cudaGetErrorString((cudaError_t)status);
}

/* ---- Finding devices ---- */

static bool has_attribute(int ordinal, CUdevice_attribute attribute) {
    int value = 0;
    return driver_get()->attribute(&value, attribute, ordinal) == CUDA_SUCCESS && value;
}

static bool has_vmm(struct device *device) {
    const int ordinal = device->ordinal;
    if (!driver_get() ||
        !has_attribute(ordinal, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
        !has_attribute(ordinal, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        return false;
    device->can_rdma =
        has_attribute(ordinal, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    const CUmemAllocationProp properties = shareable(device);
    size_t granularity = 0;
    driver_get()->granularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return granularity > 0 && SEGMENT_UNIT % granularity == 0;
}

static void choose_transports(struct device *device, int mode) {
    device->transports = WIRE__TRANSPORT__TRANSPORT_LOCAL;
    if (mode != cudaComputeModeDefault) {
        device->transport_note = "the GPU is in exclusive-process mode, where a context of the "
                                 "daemon's would lock its clients out; use transport=local, or run "
                                 "nvidia-smi -c DEFAULT and restart the daemon";
        return;
    }
    device->transports |= WIRE__TRANSPORT__TRANSPORT_IPC;
    if (has_vmm(device))
        device->transports |= WIRE__TRANSPORT__TRANSPORT_VMM;
    else
        device->transport_note =
            "the GPU or its driver cannot share memory by descriptor (vmm), "
            "and cudaIpc works only within the daemon's user and PID namespace";
}

static bool describe(int ordinal, struct device *device, struct error *why_not) {
    struct cudaDeviceProp properties;
    int mode = cudaComputeModeDefault;
    cudaError_t status = cudaGetDeviceProperties(&properties, ordinal);
    if (status == cudaSuccess)
        status = cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, ordinal);
    if (status != cudaSuccess || mode == cudaComputeModeProhibited) {
        error_append(why_not, "%scuda:%d is not served: %s", why_not->text[0] ? "; " : "", ordinal,
                     status != cudaSuccess
                         ? cudaGetErrorString(status)
                         : "its compute mode admits no process; run nvidia-smi -c DEFAULT");
        return false;
    }
    *device = (struct device){.run = run,
                              .kind = WIRE__KIND__KIND_CUDA,
                              .ordinal = ordinal,
                              .total_bytes = properties.totalGlobalMem,
                              .is_integrated = properties.integrated,
                              .transport_note = ""};
    snprintf(device->name, sizeof device->name, "cuda:%hu", (unsigned short)ordinal);
    text_clean(device->product, sizeof device->product, properties.name);
    driver_device_uuid(ordinal, &properties, device->uuid);
#if CUDA_VERSION >= 12020
    device->is_host_node = driver_get() && has_attribute(ordinal, CU_DEVICE_ATTRIBUTE_NUMA_CONFIG);
#endif
    choose_transports(device, mode);
    processes_attach(device);
    return true;
}

/* Once CUDA shows a MIG instance it shows no whole GPU, unless it is told of those alone. */
static cudaError_t start_cuda(int *count, struct error *note) {
    /* CUDA goes without MPS if it finds no control pipe. As an MPS client the daemon would bind the
     * server to its own user, and share every fault of the others. */
    setenv("CUDA_MPS_PIPE_DIRECTORY", "/dev/null/no-mps", 1);
    char *whole = getenv(VISIBLE_DEVICES) ? NULL : inventory_whole_gpus(note);
    if (whole)
        setenv(VISIBLE_DEVICES, whole, 1);
    const cudaError_t status = cudaGetDeviceCount(count);
    if (whole)
        unsetenv(VISIBLE_DEVICES); /* a restart looks again */
    free(whole);
    return status == cudaSuccess && *count == 0 ? cudaErrorNoDevice : status;
}

/* Returns whether the failure may pass, as it does at boot or in an upgrade of the driver. */
static bool explain_failure(cudaError_t status, struct error *why_not) {
    if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary ||
        status == cudaErrorCompatNotSupportedOnDevice) {
        error_set(why_not, 0, "no NVIDIA driver is installed, or it is too old for CUDA %d",
                  CUDART_VERSION / 1000);
        return false;
    }
    if (status != cudaErrorNoDevice) {
        error_set(why_not, 0, "CUDA does not start: %s", cudaGetErrorString(status));
        return true;
    }
    const bool is_late = inventory_has_gpu(PCI_DEVICES) && !inventory_has_driver();
    error_set(why_not, 0, "%s",
              is_late ? "the node has a GPU, but its module is not loaded, or /dev/nvidiactl is "
                        "missing or closed to this user"
                      : "the driver shows no device; check nvidia-smi and " VISIBLE_DEVICES);
    return is_late;
}

unsigned cuda_find_devices(struct device *devices, unsigned room, struct error *why_not,
                           bool *is_pending) {
    int count = 0;
    why_not->text[0] = '\0';
    const cudaError_t status = start_cuda(&count, why_not);
    const char *visible = getenv(VISIBLE_DEVICES);
    *is_pending =
        status != cudaSuccess && explain_failure(status, why_not) && (!visible || *visible);
    unsigned found = 0;
    for (int ordinal = 0; status == cudaSuccess && ordinal < count && found < room; ordinal++)
        found += describe(ordinal, &devices[found], why_not);
    return found;
}
