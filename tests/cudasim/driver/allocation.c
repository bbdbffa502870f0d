#include "allocation.h"

#include "backing.h"
#include "context.h"
#include "device.h"
#include "hazard.h"
#include "peer.h"
#include "pool.h"
#include "region.h"
#include "settings.h"
#include "vram.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    EXPORT_GRANULE = 2 << 20,
    PITCH_BYTES = 512,
    /* Device addresses sit this far into their reservation. So they have only the alignment that
     * CUDA promises, and an importer's never equals the exporter's. */
    OWNER_SKEW = 256,
    IMPORTER_SKEW = 768,
};

struct memory_handle {
    struct ref allocation;
    uint64_t size;
    struct realm realm;
    int physical;
    pid_t pid;
};
_Static_assert(sizeof(struct memory_handle) <= sizeof(CUipcMemHandle), "the handle fits");

static size_t skew(const struct region *region) {
    return region->kind == REGION_IMPORT ? IMPORTER_SKEW : OWNER_SKEW;
}

/* The caller gets an address range with no access, so that a CPU access faults as it would on a
 * GPU. Kernels and copies go through a second mapping. */
static bool map_device_memory(struct region *region) {
    const bool is_new = region->kind == REGION_DEVICE;
    const int fd = node_file_open(region->allocation, O_RDWR | O_CLOEXEC | (is_new ? O_CREAT : 0));
    if (fd < 0)
        return false;
    if (!is_new || backing_prepare(fd, region->size))
        region->bytes = backing_map(fd, region->size);
    close(fd);
    if (!region->bytes)
        return false;
    char *reservation = backing_map_anonymous(region->size + skew(region), PROT_NONE);
    if (!reservation) {
        munmap(region->bytes, region->size);
        return false;
    }
    region->address = reservation + skew(region);
    region_add(region);
    return true;
}

cudaError_t allocation_release(struct region *region) {
    /* After a misuse the contents stay mapped, so that the test gets a report and not a crash. */
    if (hazard_is_busy(region->address, region->size))
        violation("%s: work is still pending on the range", api_name());
    else if (region->kind != REGION_REGISTERED)
        munmap(region->bytes, region->size);
    if (region_is_on_device(region))
        munmap(region->address - skew(region), region->size + skew(region));
    if (region->kind == REGION_IMPORT)
        vram_close(region->allocation, region->import);
    if (region->kind == REGION_DEVICE && vram_free(region->allocation))
        violation("%s: a live importer still has the memory open", api_name());
    if (region->pool)
        pool_take_back(region->pool, region->size);
    region_remove(region);
    return cudaSuccess;
}

static bool is_open(const struct region *region) {
    for (int i = 0; i < CONTEXTS_MAX; i++)
        if (region->opens[i])
            return true;
    return false;
}

/* The contents stay mapped, for threads that run on while the process exits. */
static void abandon(const struct region *region) {
    if (region->kind == REGION_IMPORT)
        vram_close(region->allocation, region->import);
    else if (region->kind == REGION_DEVICE)
        vram_free(region->allocation);
    region_remove(region);
}

void allocations_reset(CUcontext context, bool is_abrupt) {
    for (size_t i = 0; region_at(i);) {
        struct region *region = region_at(i);
        region->opens[context->index] = 0;
        if (region->kind == REGION_IMPORT ? is_open(region) : region->context != context)
            i++;
        else if (is_abrupt)
            abandon(region);
        else
            allocation_release(region);
    }
}

/* A GPU's frees and closes wait for the caller's kernels, though nothing promises it. An error
 * raised meanwhile ends the call, as does the context's end. */
static cudaError_t wait_unless_strict(const void *pointer) {
    const uint64_t id = context_current()->id;
    for (int device = 0; !settings.is_strict && device_exists(device); device++) {
        const struct region *region = region_find(pointer, 1);
        if (region && (device == device_current() || peer_maps(device, region)))
            queue_wait_device(device);
    }
    return !settings.is_strict && sticky_error ? sticky_error : context_check_current(id);
}

static struct region *find_base(const void *address, enum region_kind kind) {
    struct region *region = region_find(address, 1);
    return region && region->address == address && region->kind == kind ? region : NULL;
}

struct region *allocation_find(const void *pointer) {
    if (find_base(pointer, REGION_IMPORT))
        return MISUSE(NULL, "the pointer is imported");
    struct region *region = find_base(pointer, REGION_DEVICE);
    if (region && region->is_doomed)
        return MISUSE(NULL, "cudaFreeAsync has already freed the pointer");
    return region ? region : find_base(pointer, REGION_MANAGED);
}

cudaError_t allocation_make(void **pointer, size_t size, int device, CUmemoryPool pool) {
    if (!pointer)
        return cudaErrorInvalidValue;
    if (size == 0) {
        *pointer = NULL;
        return cudaSuccess;
    }
    struct region region = {.kind = REGION_DEVICE,
                            .device = device,
                            .context = pool ? NULL : context_current(),
                            .size = size,
                            .pool = pool};
    const int physical = settings.physical[region.device];
    const uint64_t capacity = settings.capacity[physical];
    if (size > capacity || !vram_reserve(physical, size, capacity, &region.allocation))
        return cudaErrorMemoryAllocation;
    if (!map_device_memory(&region)) {
        vram_free(region.allocation);
        return cudaErrorMemoryAllocation;
    }
    *pointer = region.address;
    return cudaSuccess;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    API(Malloc, NEEDS_NO_CAPTURE, allocation_make((void **)dptr, bytesize, device_current(), NULL));
}

static cudaError_t allocate_rows(void **pointer, size_t *pitch, size_t width, size_t height) {
    size_t size;
    if (!pitch)
        return cudaErrorInvalidValue;
    const size_t padded = width + -width % PITCH_BYTES;
    if (padded < width || __builtin_mul_overflow(padded, height, &size))
        return cudaErrorMemoryAllocation;
    *pitch = padded;
    return allocation_make(pointer, size, device_current(), NULL);
}

CUresult cuMemAllocPitch(CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes, size_t Height,
                         unsigned ElementSizeBytes) {
    (void)ElementSizeBytes;
    API(MallocPitch, NEEDS_NO_CAPTURE, allocate_rows((void **)dptr, pPitch, WidthInBytes, Height));
}

static cudaError_t allocate_on_host(void **pointer, size_t size, enum region_kind kind) {
    if (!pointer)
        return cudaErrorInvalidValue;
    if (size == 0) {
        *pointer = NULL;
        return cudaSuccess;
    }
    char *bytes = backing_map_anonymous(size, PROT_READ | PROT_WRITE);
    if (!bytes)
        return cudaErrorMemoryAllocation;
    memset(bytes, POISON, size < POISON_BYTES ? size : POISON_BYTES);
    region_add(&(struct region){.kind = kind,
                                .device = device_current(),
                                .context = context_current(),
                                .address = bytes,
                                .bytes = bytes,
                                .size = size});
    *pointer = bytes;
    return cudaSuccess;
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t size, unsigned flags) {
    API(MallocManaged, NEEDS_NO_CAPTURE,
        flags == cudaMemAttachGlobal || flags == cudaMemAttachHost
            ? allocate_on_host((void **)dptr, size, REGION_MANAGED)
            : cudaErrorInvalidValue);
}

CUresult cuMemAllocHost(void **ptr, size_t size) {
    API(MallocHost, NEEDS_NO_CAPTURE, allocate_on_host(ptr, size, REGION_PINNED));
}

CUresult cuMemHostAlloc(void **pHost, size_t size, unsigned flags) {
    const unsigned known = cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined;
    API(HostAlloc, NEEDS_NO_CAPTURE,
        flags & ~known ? cudaErrorInvalidValue : allocate_on_host(pHost, size, REGION_PINNED));
}

static cudaError_t free_found(const void *pointer, struct region *region) {
    if (!pointer)
        return cudaSuccess;
    return region ? allocation_release(region) : cudaErrorInvalidValue;
}

static cudaError_t free_on_device(const void *pointer) {
    const cudaError_t error = wait_unless_strict(pointer);
    return error ? error : free_found(pointer, allocation_find(pointer));
}

CUresult cuMemFree(CUdeviceptr dptr) {
    API(Free, NEEDS_NO_CAPTURE, free_on_device((void *)dptr));
}

CUresult cuMemFreeHost(void *ptr) {
    API(FreeHost, NEEDS_NO_CAPTURE, free_found(ptr, find_base(ptr, REGION_PINNED)));
}

static cudaError_t register_range(char *address, size_t size) {
    if (!address || size == 0 || !hazard_is_mapped(address, size))
        return cudaErrorInvalidValue;
    if (region_find(address, size))
        return cudaErrorHostMemoryAlreadyRegistered;
    region_add(&(struct region){.kind = REGION_REGISTERED,
                                .device = device_current(),
                                .context = context_current(),
                                .address = address,
                                .bytes = address,
                                .size = size});
    return cudaSuccess;
}

CUresult cuMemHostRegister(void *ptr, size_t size, unsigned flags) {
    const unsigned known =
        cudaHostRegisterPortable | cudaHostRegisterMapped | cudaHostRegisterReadOnly;
    API(HostRegister, NEEDS_NO_CAPTURE,
        flags & ~known ? cudaErrorInvalidValue : register_range(ptr, size));
}

static cudaError_t unregister_range(void *address) {
    struct region *region = find_base(address, REGION_REGISTERED);
    if (!region)
        return cudaErrorHostMemoryNotRegistered;
    if (!hazard_is_mapped(address, region->size))
        violation("%s: the range was unmapped while registered", api_name());
    return allocation_release(region);
}

CUresult cuMemHostUnregister(void *ptr) {
    API(HostUnregister, NEEDS_NO_CAPTURE, unregister_range(ptr));
}

static cudaError_t get_device_pointer(void **on_device, void *on_host) {
    const struct region *region = region_find(on_host, 1);
    if (!on_device || !region || region_is_on_device(region))
        return cudaErrorInvalidValue;
    *on_device = on_host;
    return cudaSuccess;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *pHost, unsigned flags) {
    API(HostGetDevicePointer, NEEDS_CONTEXT,
        flags ? cudaErrorInvalidValue : get_device_pointer((void **)pdptr, pHost));
}

/* Memory that CUDA does not know has zeros. */
static cudaError_t describe(void *out, CUpointer_attribute attribute, void *pointer) {
    const struct region *region = region_find(pointer, 1);
    const bool is_managed = region && region->kind == REGION_MANAGED;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: {
        CUcontext context = region ? region->context : NULL;
        for (int i = CONTEXTS_MAX; region && i-- > 0;)
            context = region->opens[i] ? context_at(i) : context;
        return GIVE((CUcontext *)out, context);
    }
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return GIVE((unsigned *)out, !region ? 0
                                     : region_is_on_device(region) || is_managed
                                         ? CU_MEMORYTYPE_DEVICE
                                         : CU_MEMORYTYPE_HOST);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return GIVE((unsigned *)out, is_managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return GIVE((int *)out, region ? region->device : cudaInvalidDeviceId);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return GIVE((void **)out, region ? pointer : NULL);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return GIVE((void **)out, region && !region_is_on_device(region) ? pointer : NULL);
    default:
        return cudaErrorNotSupported;
    }
}

static cudaError_t describe_each(unsigned count, const CUpointer_attribute *attributes, void **data,
                                 void *pointer) {
    cudaError_t error = attributes && data ? cudaSuccess : cudaErrorInvalidValue;
    for (unsigned i = 0; i < count && !error; i++)
        error = describe(data[i], attributes[i], pointer);
    return error;
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr) {
    API(PointerGetAttributes, NEEDS_DRIVER,
        describe_each(numAttributes, attributes, data, (void *)ptr));
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr) {
    API(PointerGetAttributes, NEEDS_DRIVER,
        region_find((void *)ptr, 1) ? describe(data, attribute, (void *)ptr)
                                    : cudaErrorInvalidValue);
}

static cudaError_t export_memory(CUipcMemHandle *out, void *pointer) {
    const struct region *region = region_find(pointer, 1);
    if (!out || !region || region->kind != REGION_DEVICE || region->pool)
        return cudaErrorInvalidValue;
    if (region->address != pointer)
        return MISUSE(cudaErrorInvalidValue, "an interior pointer would lose its offset");
    if (region->size % EXPORT_GRANULE)
        return MISUSE(cudaErrorInvalidValue, "the size is not a multiple of 2 MiB");
    /* Field by field over zeros, so that exporting twice gives equal bytes. */
    struct memory_handle handle;
    memset(&handle, 0, sizeof handle);
    handle.allocation.tag = region->allocation.tag;
    handle.allocation.index = region->allocation.index;
    handle.size = region->size;
    handle.realm = node_realm();
    handle.pid = getpid();
    handle.physical = settings.physical[region->device];
    memset(out, 0, sizeof *out);
    memcpy(out, &handle, sizeof handle);
    return cudaSuccess;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr dptr) {
    API(IpcGetMemHandle, NEEDS_CONTEXT, export_memory(handle, (void *)dptr));
}

static struct region *find_import(struct ref allocation) {
    for (size_t i = 0; region_at(i); i++)
        if (region_at(i)->allocation.tag == allocation.tag)
            return region_at(i);
    return NULL;
}

static cudaError_t import_memory(void **pointer, const CUipcMemHandle *in, unsigned flags) {
    struct memory_handle handle;
    memcpy(&handle, in, sizeof handle);
    if (!pointer || flags != cudaIpcMemLazyEnablePeerAccess)
        return cudaErrorInvalidValue;
    if (handle.allocation.tag && !node_is_alive(ref_owner(handle.allocation)))
        return cudaErrorInvalidResourceHandle;
    if (!record_find(TABLE_ALLOCATIONS, handle.allocation))
        return cudaErrorInvalidValue;
    if (!settings.has_ipc_across && !node_is_in_realm(handle.realm))
        return cudaErrorInvalidResourceHandle;
    /* The driver goes by the pid alone, even if that is another namespace's. */
    if (handle.pid == getpid())
        return cudaErrorDeviceUninitialized;
    const int device = device_current(), home = settings_ordinal(handle.physical);
    if (home != device && !peer_path_exists())
        return settings.is_mig
                   ? cudaErrorInvalidValue
                   : MISUSE(cudaErrorInvalidValue, "the memory is not on the current device");

    struct region *opened = find_import(handle.allocation);
    const int index = context_current()->index;
    if (opened && !opened->opens[index] && peer_maps(device, opened))
        return MISUSE(cudaErrorInvalidValue, "another context of the device has it open");
    if (opened) {
        opened->opens[index]++;
        *pointer = opened->address;
        return cudaSuccess;
    }
    struct region region = {.kind = REGION_IMPORT,
                            .device = home < 0 ? device : home,
                            .size = handle.size,
                            .allocation = handle.allocation};
    region.opens[index] = 1;
    if (!vram_import(region.allocation, &region.import))
        return cudaErrorInvalidResourceHandle;
    if (!map_device_memory(&region)) {
        vram_close(region.allocation, region.import);
        return cudaErrorMapBufferObjectFailed;
    }
    *pointer = region.address;
    return cudaSuccess;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned flags) {
    API(IpcOpenMemHandle, NEEDS_NO_CAPTURE, import_memory((void **)pdptr, &handle, flags));
}

static cudaError_t close_import(void *pointer) {
    const int device = device_current(), index = context_current()->index;
    const cudaError_t error = wait_unless_strict(pointer);
    struct region *region = find_base(pointer, REGION_IMPORT);
    if (error || !region)
        return error ? error : cudaErrorInvalidValue;
    if (!region->opens[index])
        return MISUSE(cudaErrorInvalidValue,
                      "it was opened with another device current, or in another context");
    region->opens[index]--;
    if (!is_open(region))
        return allocation_release(region);
    if (!region->opens[index] && hazard_is_busy_on(device, region->address, region->size))
        violation("%s: work is still pending on the range", api_name());
    return cudaSuccess;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr) {
    API(IpcCloseMemHandle, NEEDS_NO_CAPTURE, close_import((void *)dptr));
}

static cudaError_t find_range(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    const struct region *region = region_find((void *)address, 1);
    if (!region || !region_is_on_device(region))
        return cudaErrorSymbolNotFound; /* CUDA_ERROR_NOT_FOUND */
    if (base)
        *base = (CUdeviceptr)region->address;
    if (size)
        *size = region->size;
    return cudaSuccess;
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr) {
    CONTEXT_FREE_API(cuMemGetAddressRange, NEEDS_CONTEXT, find_range(pbase, psize, dptr));
}
