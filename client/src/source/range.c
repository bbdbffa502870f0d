/* Ranges of addresses, and putting pages into them and taking them out. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "client/src/source/state.h"

enum { RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

static int reserve(struct range *range, struct error *error) {
    /* One page more, to align the rest. */
    const uint64_t size = range->size + range->page_size;
    const char *reason = NULL;
    if (range->memory->device < 0) {
        if ((range->reservation = mmap(NULL, size, PROT_NONE, RESERVED, -1, 0)) == MAP_FAILED)
            reason = strerror(errno);
    } else {
        struct gpu_scope scope;
        gpu_enter(&scope, range->memory->device);
        const int status = gpu_reserve(&range->reservation, size, range->memory->device);
        gpu_leave(&scope);
        reason = status ? gpu_error_text(status) : NULL;
    }
    return reason ? error_set(error, -ENOMEM,
                              "policy=paged cannot reserve %s of addresses: %s; check ulimit -v, "
                              "or use policy=pool",
                              BYTES(size), reason)
                  : 0;
}

struct range *range_new(struct memory *memory, uint64_t size, uint64_t page_size,
                        struct error *error) {
    struct range *range = calloc(1, sizeof *range + size / page_size * sizeof range->pages[0]);
    if (!range) {
        out_of_host_memory(error);
        return NULL;
    }
    range->memory = memory;
    range->size = size;
    range->page_size = page_size;
    range->references = 1;
    if (reserve(range, error) < 0) {
        free(range);
        return NULL;
    }
    range->address = align_up((uintptr_t)range->reservation, page_size);
    return range;
}

void range_drop(struct range *range) {
    if (--range->references > 0)
        return;
    const uint64_t size = range->size + range->page_size;
    if (range->memory->device < 0) {
        munmap(range->reservation, size);
    } else {
        struct gpu_scope scope;
        gpu_enter(&scope, range->memory->device);
        gpu_free_addresses(range->reservation, size);
        gpu_leave(&scope);
    }
    free(range);
}

static int place_on_host(struct mapping *mapping, void *address, struct error *error) {
    const bool is_shared = mapping->transport == WIRE__TRANSPORT__TRANSPORT_MEMFD;
    const int flags = MAP_FIXED | (is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS);
    source_lock();
    const bool is_mapped = map_unforked(address, mapping->size, flags, mapping->descriptor);
    const int cause = errno;
    source_unlock();
    return is_mapped ? 0 : descriptor_cannot_be_mapped(mapping->size, cause, error);
}

static int place_on_device(struct mapping *mapping, void *address, struct error *error) {
    if (mapping->transport == WIRE__TRANSPORT__TRANSPORT_VMM && mapping->descriptor < 0)
        return descriptor_cannot_be_mapped(mapping->size, EBADF, error);
    struct gpu_scope scope;
    gpu_enter(&scope, mapping->device);
    const int status = gpu_map_page(address, mapping->descriptor, mapping->size, mapping->device);
    gpu_leave(&scope);
    return status ? gpu_call_failed("the vmm mapping", mapping->size, status, error) : 0;
}

int range_place(struct mapping *mapping, struct range *range, uintptr_t address,
                struct error *error) {
    mapping->device = mapping->memory->device;
    const int r =
        (mapping->device < 0 ? place_on_host : place_on_device)(mapping, (void *)address, error);
    mapping_set_address(mapping, r == 0 ? (void *)address : NULL);
    if (r < 0)
        return r;
    mapping->range = range;
    range->references++;
    *range_page(range, address) = mapping;
    return 0;
}

int range_vacate(struct mapping *mapping) {
    struct range *range = mapping->range;
    void *address = mapping->address;
    int status;
    if (mapping->device < 0) {
        status = mmap(address, mapping->size, PROT_NONE, RESERVED | MAP_FIXED, -1, 0) == MAP_FAILED;
    } else {
        struct gpu_scope scope;
        gpu_enter(&scope, mapping->device);
        status = gpu_unmap_page(address, mapping->size);
        gpu_leave(&scope);
    }
    if (status != 0)
        return status;
    mapping_set_address(mapping, NULL);
    mapping->range = NULL;
    *range_page(range, (uintptr_t)address) = NULL;
    range_drop(range);
    return 0;
}
