/* The program's own virtual memory. Each allocation is a piece, which gets a new handle from the
 * driver at each wake; so the program has one of ours, which is the address of the record. */
#include "client/shim/swap/vmm.h"

#include <stdlib.h>

#include "client/shim/books.h"
#include "client/shim/callback.h"
#include "client/shim/hooks.h"
#include "client/shim/swap/calls.h"
#include "client/shim/swap/heap.h"
#include "client/shim/swap/hooks.h"
#include "common/bytes.h"
#include "common/map.h"

struct allocation {
    struct map_entry entry;
    struct piece *piece;
    int device;
    uint64_t size;
    unsigned references, mappings;
};

struct placement {
    struct span span;
    struct allocation *allocation;
};

/* Under served_lock(). */
static struct map allocations;
static struct spans placements;

static struct allocation *find(vmm_handle handle) {
    return MAP_FIND(&allocations, handle, struct allocation, entry);
}

static void end_if_unused(struct allocation *allocation) {
    if (allocation->references > 0 || allocation->mappings > 0)
        return;
    map_remove(&allocations, &allocation->entry);
    library->swap->free(allocation->piece);
    books_count(allocation->device, -1, allocation->size, allocation->size);
    free(allocation);
}

/* ---- Handles ---- */

/* Tiles of sparse arrays are mapped by another call, and so stay with the driver. */
static bool can_serve(size_t size, const CUmemAllocationProp *properties) {
    return properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           !properties->allocFlags.usage && size_is_chargeable(size) && size % SEGMENT_UNIT == 0 &&
           swap_serves(properties->location.id);
}

CUresult swap_create(const struct call *call, vmm_handle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    if (!handle || flags || !can_serve(size, properties))
        return on_create(call, handle, size, properties);
    context_find(NULL, &(struct context){0}); /* which a pressure callback runs in */
    struct allocation *allocation = malloc(sizeof *allocation);
    if (!allocation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *allocation =
        (struct allocation){.device = properties->location.id, .size = size, .references = 1};
    const CUresult result =
        piece_take(allocation->device, size, properties, NEEDED, &allocation->piece);
    if (result != CUDA_SUCCESS) {
        free(allocation);
        return result;
    }
    books_count(allocation->device, 1, 0, size);
    served_lock();
    map_insert(&allocations, &allocation->entry, *handle = (uintptr_t)allocation);
    served_unlock();
    return result;
}

/* Libraries tell by this call whether memory is cuMemAlloc's. */
CUresult swap_retain(const struct call *call, vmm_handle *handle, CUdeviceptr address) {
    served_lock();
    const struct placement *placement = handle ? spans_find(&placements, address, 1) : NULL;
    const bool is_block = served_at(address);
    if (placement) {
        placement->allocation->references++;
        *handle = placement->allocation->entry.key;
    }
    served_unlock();
    return placement ? CUDA_SUCCESS : is_block ? CUDA_ERROR_INVALID_VALUE : on_retain(call, handle);
}

CUresult swap_release(const struct call *call, vmm_handle handle) {
    served_lock();
    struct allocation *allocation = find(handle);
    const bool is_ours = allocation, is_held = allocation && allocation->references > 0;
    if (is_held) {
        allocation->references--;
        end_if_unused(allocation);
    }
    served_unlock();
    return is_held ? CUDA_SUCCESS : is_ours ? CUDA_ERROR_INVALID_VALUE : on_release(call, handle);
}

/* Makes a call whose argument at that position is a handle. With a reason the piece stays awake. */
static CUresult call_with_real_handle(const struct call *call, unsigned position,
                                      const char *reason) {
    struct call changed = *call;
    served_lock();
    const struct allocation *allocation = find(call->words[position]);
    if (allocation)
        changed.words[position] = library->swap->handle(allocation->piece);
    served_unlock();
    const CUresult result = call_driver(&changed);
    if (result == CUDA_SUCCESS && allocation && reason)
        library->swap->pin(allocation->piece, reason);
    return result;
}

CUresult swap_get_properties(const struct call *call) {
    return call_with_real_handle(call, 1, NULL);
}

CUresult swap_export(const struct call *call) {
    return call_with_real_handle(call, 1, "it is exported to another process");
}

CUresult swap_bind(const struct call *call) {
    return call_with_real_handle(call, 2, "it is bound to a multicast object");
}

/* ---- Mappings ---- */

static CUresult place(struct allocation *allocation, CUdeviceptr address, size_t size) {
    if (size == 0 || spans_find(&placements, address, size))
        return CUDA_ERROR_INVALID_VALUE;
    struct placement *placement = malloc(sizeof *placement);
    if (placement)
        *placement = (struct placement){{address, size}, allocation};
    if (!placement || !spans_add(&placements, &placement->span)) {
        free(placement);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    const CUresult result = (CUresult)library->swap->map(allocation->piece, address, size);
    if (result == CUDA_SUCCESS) {
        allocation->mappings++;
    } else {
        spans_remove(&placements, &placement->span);
        free(placement);
    }
    return result;
}

CUresult swap_map(const struct call *call, CUdeviceptr address, size_t size, size_t offset,
                  vmm_handle handle, unsigned long long flags) {
    served_lock();
    struct allocation *allocation = find(handle);
    const CUresult result = !allocation || flags ? CUDA_ERROR_INVALID_VALUE
                            : offset             ? CUDA_ERROR_NOT_SUPPORTED
                                                 : place(allocation, address, size);
    served_unlock();
    return allocation ? result : on_map(call, address, size, offset, handle);
}

/* The lowest in the range, or NULL. */
static struct placement *first_in(uint64_t start, uint64_t end) {
    struct placement *first = NULL;
    for (struct placement *found;
         start < end && (found = spans_find(&placements, start, end - start));
         end = found->span.start)
        first = found;
    return first;
}

static uint64_t end_of(const struct placement *placement) {
    return placement->span.start + placement->span.size;
}

/* What lies between ours is imported, on the host, or nothing. */
static void unmap_others(const struct call *call, uint64_t start, uint64_t end) {
    struct call part = *call;
    part.words[0] = start;
    part.words[1] = end - start;
    if (start < end)
        on_unmap(&part, start, end - start);
}

static CUresult unmap_range(const struct call *call, uint64_t start, uint64_t end) {
    const struct placement *first = spans_find(&placements, start, 1),
                           *last = spans_find(&placements, end - 1, 1);
    if ((first && first->span.start != start) || (last && end_of(last) != end))
        return CUDA_ERROR_INVALID_VALUE;
    for (struct placement *next; (next = first_in(start, end));) {
        unmap_others(call, start, next->span.start);
        const int status = library->swap->unmap(next->allocation->piece, next->span.start);
        if (status != 0)
            return (CUresult)status;
        start = end_of(next);
        spans_remove(&placements, &next->span);
        next->allocation->mappings--;
        end_if_unused(next->allocation);
        free(next);
    }
    unmap_others(call, start, end);
    return CUDA_SUCCESS;
}

CUresult swap_unmap(const struct call *call, CUdeviceptr address, size_t size) {
    callback_before_unmap();
    served_lock();
    const bool has_ours = first_in(address, address + size);
    const CUresult result = has_ours ? unmap_range(call, address, address + size) : CUDA_SUCCESS;
    served_unlock();
    return has_ours ? result : on_unmap(call, address, size);
}

static CUresult note_access(const struct placement *placement, const CUmemAccessDesc *list,
                            size_t count) {
    struct piece *piece = placement->allocation->piece;
    uint64_t devices = 0, readers = 0, writers = 0;
    for (const CUmemAccessDesc *each = list; each < list + count; each++) {
        if (each->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
            !device_exists(each->location.id)) {
            library->swap->pin(piece, "the host has access to it");
            continue;
        }
        const uint64_t bit = (uint64_t)1 << each->location.id;
        devices |= bit;
        readers = each->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE ? readers | bit : readers & ~bit;
        writers =
            each->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? writers | bit : writers & ~bit;
    }
    return (CUresult)library->swap->set_access(piece, placement->span.start, devices, readers,
                                               writers);
}

/* The driver judges the whole request first, and the engine then hears of each mapping. */
CUresult swap_set_access(const struct call *call, CUdeviceptr address, size_t size,
                         const CUmemAccessDesc *list, size_t count) {
    CUresult result = call_driver(call);
    const uint64_t end = address + size;
    served_lock();
    for (const struct placement *next; result == CUDA_SUCCESS && (next = first_in(address, end));
         address = end_of(next))
        result = note_access(next, list, count);
    served_unlock();
    return result;
}

struct span vmm_run_around(CUdeviceptr address) {
    uint64_t start = address, end = address;
    served_lock();
    for (const struct placement *next; (next = spans_find(&placements, end, 1));) {
        start = min_u64(start, next->span.start);
        end = end_of(next);
    }
    for (const struct placement *next;
         start < end && (next = spans_find(&placements, start - 1, 1));)
        start = next->span.start;
    served_unlock();
    return (struct span){start, end - start};
}
