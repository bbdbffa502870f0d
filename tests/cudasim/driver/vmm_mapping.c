/* Reserving addresses, mapping VMM memory there, and giving devices access to it. */
#include "backing.h"
#include "device.h"
#include "hazard.h"
#include "peer.h"
#include "region.h"
#include "vmm.h"

#include <sys/mman.h>

static struct reservation {
    char *address;
    size_t size;
    char *bytes; /* the contents of its mappings, side by side */
} * reservations;
static unsigned reservation_count;

unsigned vmm_reservations_alive(void) {
    return reservation_count;
}

static bool is_granular(const char *address, size_t size) {
    return size && ((uintptr_t)address | size) % VMM_GRANULE == 0;
}

/* The reservation that holds all of the range, or NULL. */
static struct reservation *find_reservation(const char *address, size_t size) {
    for (unsigned i = 0; i < reservation_count; i++) {
        const size_t offset = (uintptr_t)address - (uintptr_t)reservations[i].address;
        if (offset < reservations[i].size && size <= reservations[i].size - offset)
            return &reservations[i];
    }
    return NULL;
}

static cudaError_t reserve(CUdeviceptr *out, size_t size, size_t alignment) {
    if (!device_has_vmm())
        return cudaErrorNotSupported;
    if (!out || !is_granular(NULL, size) || alignment & (alignment - 1))
        return cudaErrorInvalidValue;
    if (alignment < VMM_GRANULE)
        alignment = VMM_GRANULE;
    char *wide =
        size < SIZE_MAX - alignment ? backing_map_anonymous(size + alignment, PROT_NONE) : NULL;
    if (!wide)
        return cudaErrorMemoryAllocation;
    char *bytes = backing_map_anonymous(size, PROT_NONE);
    if (!bytes) {
        munmap(wide, size + alignment);
        return cudaErrorMemoryAllocation;
    }
    const size_t head = -(uintptr_t)wide % alignment;
    if (head)
        munmap(wide, head);
    munmap(wide + head + size, alignment - head);
    reservations = resize(reservations, reservation_count + 1, sizeof *reservations);
    reservations[reservation_count++] = (struct reservation){wide + head, size, bytes};
    *out = (CUdeviceptr)(wide + head);
    return cudaSuccess;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags) {
    (void)addr; /* It is only a hint. */
    CONTEXT_FREE_API(cuMemAddressReserve, NEEDS_NO_CAPTURE_IF_STRICT,
                     flags ? cudaErrorInvalidValue : reserve(ptr, size, alignment));
}

static cudaError_t free_addresses(char *address, size_t size) {
    struct reservation *reservation = find_reservation(address, size);
    if (!reservation || reservation->size != size)
        return MISUSE(cudaErrorInvalidValue, "the range is not exactly a reservation");
    if (region_find(address, size))
        return MISUSE(cudaErrorInvalidValue, "the range is still mapped");
    munmap(address, size);
    munmap(reservation->bytes, size);
    *reservation = reservations[--reservation_count];
    return cudaSuccess;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size) {
    CONTEXT_FREE_API(cuMemAddressFree, NEEDS_NO_CAPTURE, free_addresses((char *)ptr, size));
}

static cudaError_t map(char *address, size_t size, size_t offset, struct vmm_handle *handle) {
    if (!handle || !is_granular(address, size) || !find_reservation(address, size) ||
        region_find(address, size))
        return cudaErrorInvalidValue;
    if (offset || size != handle->size)
        return cudaErrorNotSupported;
    const struct reservation *reservation = find_reservation(address, size);
    char *bytes = reservation->bytes + (address - reservation->address);
    /* With an old size of 0 it maps the same pages once more. */
    if (mremap(handle->bytes, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, bytes) == MAP_FAILED)
        return cudaErrorMemoryAllocation;
    handle->mappings++;
    region_add(&(struct region){.kind = REGION_MAPPING,
                                .device = handle->device,
                                .address = address,
                                .bytes = bytes,
                                .size = size,
                                .allocation = handle->allocation,
                                .handle = handle->id});
    return cudaSuccess;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    CONTEXT_FREE_API(cuMemMap, NEEDS_NO_CAPTURE_IF_STRICT,
                     flags ? cudaErrorInvalidValue
                           : map((char *)ptr, size, offset, vmm_handle_find(handle)));
}

/* NULL unless the range is exactly one mapping. */
static struct region *find_mapping(const char *address, size_t size) {
    struct region *region = region_find(address, 1);
    return region && region->kind == REGION_MAPPING && region->address == address &&
                   region->size == size
               ? region
               : NULL;
}

static cudaError_t unmap(const struct region *region) {
    if (!region)
        return MISUSE(cudaErrorInvalidValue, "the range is not exactly a mapping");
    /* After a misuse the contents stay mapped, so that the test gets a report and not a crash. */
    if (hazard_is_busy(region->address, region->size)) {
        violation("%s: work is still pending on the range", api_name());
    } else {
        (void)mmap(region->bytes, region->size, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
        vmm_handle_unmapped(region->handle);
    }
    region_remove(region);
    return cudaSuccess;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size) {
    CONTEXT_FREE_API(cuMemUnmap, NEEDS_NO_CAPTURE, unmap(find_mapping((char *)ptr, size)));
}

static cudaError_t grant(struct region *region, const CUmemAccessDesc *access) {
    const int device = access->location.id;
    const bool writes = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    const bool reads = writes || access->flags == CU_MEM_ACCESS_FLAGS_PROT_READ;
    if (access->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        (!reads && access->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE))
        return cudaErrorInvalidValue;
    if (!device_exists(device) || (device != region->device && !peer_path_exists()))
        return cudaErrorInvalidDevice;
    const uint32_t bit = 1U << device;
    region->readers = reads ? region->readers | bit : region->readers & ~bit;
    region->writers = writes ? region->writers | bit : region->writers & ~bit;
    return cudaSuccess;
}

static cudaError_t set_access(struct region *region, const CUmemAccessDesc *list, size_t count) {
    if (!list || count == 0)
        return cudaErrorInvalidValue;
    struct region changed = *region;
    for (size_t i = 0; i < count; i++) {
        const cudaError_t error = grant(&changed, &list[i]);
        if (error)
            return error;
    }
    const bool loses = region->readers & ~changed.readers || region->writers & ~changed.writers;
    if (loses && hazard_is_busy(region->address, region->size))
        violation("%s: work is still pending on the range", api_name());
    *region = changed;
    return cudaSuccess;
}

/* The range is one or more whole mappings, side by side. */
static cudaError_t set_access_in(char *address, size_t size, const CUmemAccessDesc *list,
                                 size_t count) {
    struct region *first = region_find(address, 1);
    if (!first || first->kind != REGION_MAPPING || first->address != address || size == 0 ||
        !region_covers(first, address, size))
        return cudaErrorInvalidValue;
    const struct region *last = region_find(address + size - 1, 1);
    cudaError_t error =
        last->address + last->size == address + size ? cudaSuccess : cudaErrorInvalidValue;
    for (struct region *region = first; !error && region <= last; region++)
        error = set_access(region, list, count);
    return error;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count) {
    CONTEXT_FREE_API(cuMemSetAccess, NEEDS_NO_CAPTURE_IF_STRICT,
                     set_access_in((char *)ptr, size, desc, count));
}

static cudaError_t get_access(unsigned long long *flags, const CUmemLocation *location,
                              const char *address) {
    const struct region *region = region_find(address, 1);
    if (!flags || !location || location->type != CU_MEM_LOCATION_TYPE_DEVICE || !region ||
        region->kind != REGION_MAPPING)
        return cudaErrorInvalidValue;
    if (!device_exists(location->id))
        return cudaErrorInvalidDevice;
    const uint32_t bit = 1U << location->id;
    *flags = region->writers & bit   ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
             : region->readers & bit ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                     : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return cudaSuccess;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr ptr) {
    CONTEXT_FREE_API(cuMemGetAccess, NEEDS_NO_CAPTURE_IF_STRICT,
                     get_access(flags, location, (char *)ptr));
}
