/* Creating, sharing and releasing VMM memory. */
#include "backing.h"
#include "context.h"
#include "device.h"
#include "region.h"
#include "settings.h"
#include "vmm.h"
#include "vram.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Follows the contents in the file, and tells an importer what a descriptor stands for. */
struct label {
    uint64_t tag, index;
    uint64_t physical;
    uint64_t is_rdma_capable;
};

static struct vmm_handle *handles;
static uint64_t ids;

static struct vmm_handle **link_to(uint64_t id) {
    struct vmm_handle **link = &handles;
    while (*link && (*link)->id != id)
        link = &(*link)->next;
    return link;
}

struct vmm_handle *vmm_handle_find(uint64_t id) {
    struct vmm_handle *handle = *link_to(id);
    return handle && handle->references ? handle
                                        : MISUSE(NULL, "the handle is released or never existed");
}

static void drop_if_unused(uint64_t id) {
    struct vmm_handle **link = link_to(id), *handle = *link;
    if (handle->references || handle->mappings)
        return;
    *link = handle->next;
    vram_let_go(handle->allocation);
    munmap(handle->bytes, handle->size);
    free(handle);
}

void vmm_handle_unmapped(uint64_t id) {
    (*link_to(id))->mappings--;
    drop_if_unused(id);
}

unsigned vmm_handles_alive(void) {
    unsigned count = 0;
    for (const struct vmm_handle *handle = handles; handle; handle = handle->next)
        count += handle->references;
    return count;
}

/* Maps the open file, which the caller may then close. */
static bool add(CUmemGenericAllocationHandle *out, struct vmm_handle draft, int fd) {
    draft.bytes = vram_hold(fd) ? backing_map(fd, draft.size) : NULL;
    if (!draft.bytes)
        return false;
    *out = draft.id = ++ids;
    draft.references = 1;
    draft.next = handles;
    handles = resize(NULL, 1, sizeof *handles);
    *handles = draft;
    return true;
}

static cudaError_t check_properties(const CUmemAllocationProp *properties) {
    if (!properties || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return cudaErrorInvalidValue;
    if (!device_exists(properties->location.id))
        return cudaErrorInvalidDevice;
    if (!device_has_vmm() ||
        properties->requestedHandleTypes > CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        (properties->allocFlags.gpuDirectRDMACapable && !settings.has_rdma))
        return cudaErrorNotSupported;
    return cudaSuccess;
}

static cudaError_t get_granularity(size_t *granularity, const CUmemAllocationProp *properties) {
    const cudaError_t error = granularity ? check_properties(properties) : cudaErrorInvalidValue;
    if (!error)
        *granularity = VMM_GRANULE;
    return error;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option) {
    (void)option;
    CONTEXT_FREE_API(cuMemGetAllocationGranularity, NEEDS_DRIVER,
                     get_granularity(granularity, prop));
}

static bool make_file(CUmemGenericAllocationHandle *out, struct vmm_handle draft) {
    const struct label label = {draft.allocation.tag, draft.allocation.index,
                                (uint64_t)settings.physical[draft.device], draft.is_rdma_capable};
    const int fd = node_file_open(draft.allocation, O_RDWR | O_CLOEXEC | O_CREAT);
    if (fd < 0)
        return false;
    const bool is_made = backing_prepare(fd, draft.size) &&
                         pwrite(fd, &label, sizeof label, (off_t)draft.size) == sizeof label &&
                         add(out, draft, fd);
    close(fd);
    return is_made;
}

static cudaError_t create(CUmemGenericAllocationHandle *out, size_t size,
                          const CUmemAllocationProp *properties) {
    if (!out || size == 0 || size % VMM_GRANULE)
        return cudaErrorInvalidValue;
    const cudaError_t error = check_properties(properties);
    if (error)
        return error;
    struct vmm_handle draft = {.device = properties->location.id,
                               .size = size,
                               .is_exportable = properties->requestedHandleTypes,
                               .is_rdma_capable = properties->allocFlags.gpuDirectRDMACapable};
    if (context_is_locked_out(draft.device))
        return cudaErrorDevicesUnavailable;
    const int physical = settings.physical[draft.device];
    const uint64_t capacity = settings.capacity[physical];
    if (size > capacity || !vram_reserve(physical, size, capacity, &draft.allocation))
        return cudaErrorMemoryAllocation;
    if (!make_file(out, draft)) {
        vram_free(draft.allocation);
        return cudaErrorMemoryAllocation;
    }
    vram_disown(draft.allocation);
    return cudaSuccess;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags) {
    CONTEXT_FREE_API(cuMemCreate, NEEDS_NO_CAPTURE_IF_STRICT,
                     flags ? cudaErrorInvalidValue : create(handle, size, prop));
}

static cudaError_t release(struct vmm_handle *handle) {
    if (!handle)
        return cudaErrorInvalidValue;
    handle->references--;
    drop_if_unused(handle->id);
    return cudaSuccess;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    CONTEXT_FREE_API(cuMemRelease, NEEDS_NO_CAPTURE, release(vmm_handle_find(handle)));
}

static cudaError_t retain(CUmemGenericAllocationHandle *out, const void *address) {
    const struct region *region = region_find(address, 1);
    if (!out || !region || region->kind != REGION_MAPPING)
        return cudaErrorInvalidValue;
    (*link_to(region->handle))->references++;
    *out = region->handle;
    return cudaSuccess;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr) {
    CONTEXT_FREE_API(cuMemRetainAllocationHandle, NEEDS_CONTEXT, retain(handle, addr));
}

static cudaError_t describe(CUmemAllocationProp *properties, const struct vmm_handle *handle) {
    if (!properties || !handle)
        return cudaErrorInvalidValue;
    *properties = (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = handle->is_exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                                      : CU_MEM_HANDLE_TYPE_NONE,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = handle->device},
        .allocFlags = {.gpuDirectRDMACapable = handle->is_rdma_capable},
    };
    return cudaSuccess;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
                                                CUmemGenericAllocationHandle handle) {
    CONTEXT_FREE_API(cuMemGetAllocationPropertiesFromHandle, NEEDS_DRIVER,
                     describe(prop, vmm_handle_find(handle)));
}

static cudaError_t export_handle(int *out, const struct vmm_handle *handle) {
    if (!out || !handle || !handle->is_exportable)
        return cudaErrorInvalidValue;
    const int fd = node_file_open(handle->allocation, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return cudaErrorOperatingSystem;
    if (!vram_hold(fd))
        fatal("cannot lock a file in the state folder");
    *out = fd;
    return cudaSuccess;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags) {
    CONTEXT_FREE_API(cuMemExportToShareableHandle, NEEDS_NO_CAPTURE,
                     flags || handleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                         ? cudaErrorInvalidValue
                         : export_handle(shareableHandle, vmm_handle_find(handle)));
}

/* False unless the descriptor is an export from this node. */
static bool read_label(int fd, struct vmm_handle *draft) {
    struct stat status;
    struct label label;
    if (fstat(fd, &status) < 0 || status.st_size % VMM_GRANULE != sizeof label)
        return false;
    const size_t size = (size_t)status.st_size - sizeof label;
    if (pread(fd, &label, sizeof label, (off_t)size) != sizeof label)
        return false;
    *draft = (struct vmm_handle){.device = settings_ordinal((int)label.physical),
                                 .allocation = {label.tag, (uint32_t)label.index},
                                 .size = size,
                                 .is_rdma_capable = label.is_rdma_capable};
    return record_find(TABLE_ALLOCATIONS, draft->allocation);
}

static cudaError_t import_handle(CUmemGenericAllocationHandle *out, int passed) {
    struct vmm_handle draft;
    if (!device_has_vmm())
        return cudaErrorNotSupported;
    if (!out || !read_label(passed, &draft))
        return cudaErrorInvalidValue;
    if (draft.device < 0)
        return cudaErrorInvalidDevice;
    const int fd = node_file_open(draft.allocation, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return cudaErrorOperatingSystem;
    const bool is_added = add(out, draft, fd);
    close(fd);
    return is_added ? cudaSuccess : cudaErrorMemoryAllocation;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType) {
    CONTEXT_FREE_API(cuMemImportFromShareableHandle, NEEDS_NO_CAPTURE,
                     shHandleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                         ? import_handle(handle, (int)(intptr_t)osHandle)
                         : cudaErrorInvalidValue);
}
