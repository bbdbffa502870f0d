/* The program's own virtual memory. An allocation is charged from its creation until it has neither
 * a handle nor a mapping here. Each table is changed before the driver's call that ends something,
 * after which another thread may get the same handle or address. */
#include <stdlib.h>

#include "client/shim/books.h"
#include "client/shim/callback.h"
#include "client/shim/hooks.h"
#include "client/shim/start.h"
#include "common/map.h"

struct allocation {
    struct map_entry entry; /* by handle */
    struct charge charge;
    unsigned holders; /* references to its handle, and mappings */
};

struct placement {
    struct map_entry entry; /* by address */
    struct list link;
    uint64_t size;
    struct allocation *allocation; /* NULL if that is not counted */
    bool was_last;                 /* of its holders */
};

/* Under the books' lock, which the next three need. */
static struct map allocations, placements;

static struct allocation *find_allocation(CUmemGenericAllocationHandle handle) {
    return MAP_FIND(&allocations, handle, struct allocation, entry);
}

static void hold(struct allocation *allocation) {
    if (allocation && allocation->holders++ == 0)
        map_insert(&allocations, &allocation->entry, allocation->entry.key);
}

/* Returns whether it has no holder left. */
static bool let_go(struct allocation *allocation) {
    if (!allocation || --allocation->holders > 0)
        return false;
    map_remove(&allocations, &allocation->entry);
    return true;
}

static void end(struct allocation *allocation) {
    charge_end(&allocation->charge);
    charge_set_live(&allocation->charge, false);
    free(allocation);
}

static void hold_locking(struct allocation *allocation) {
    books_lock();
    hold(allocation);
    books_unlock();
}

/* It takes the device from the properties, as the thread may have no context. */
CUresult on_create(const struct call *call, CUmemGenericAllocationHandle *handle, size_t size,
                   const CUmemAllocationProp *properties) {
    if (!handle || !properties || properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        !size_is_chargeable(size) || !device_exists(properties->location.id))
        return call_driver(call);
    context_find(NULL, &(struct context){0}); /* so that it is known, and can be drained */
    struct allocation *allocation = calloc(1, sizeof *allocation);
    const CUresult result =
        allocation ? charge_take(&allocation->charge, properties->location.id, size, NULL, call)
                   : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        free(allocation);
        return result;
    }
    allocation->entry.key = *handle;
    hold_locking(allocation);
    return CUDA_SUCCESS;
}

CUresult on_retain(const struct call *call, CUmemGenericAllocationHandle *handle) {
    const CUresult result = call_driver(call);
    books_lock();
    hold(result == CUDA_SUCCESS ? find_allocation(*handle) : NULL);
    books_unlock();
    return result;
}

CUresult on_release(const struct call *call, CUmemGenericAllocationHandle handle) {
    books_lock();
    struct allocation *allocation = find_allocation(handle);
    const bool was_last = let_go(allocation);
    books_unlock();
    const CUresult result = call_driver(call);
    if (result == CUDA_SUCCESS && was_last)
        end(allocation);
    if (result != CUDA_SUCCESS) {
        books_lock();
        hold(was_last ? allocation : find_allocation(handle));
        books_unlock();
    }
    return result;
}

/* Imported memory is noted too, so that an unmap of several mappings finds each next one. */
CUresult on_map(const struct call *call, CUdeviceptr address, size_t size, size_t offset,
                CUmemGenericAllocationHandle handle) {
    (void)offset;
    struct placement *placement = calloc(1, sizeof *placement);
    const CUresult result = placement ? call_driver(call) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        free(placement);
        return result;
    }
    books_lock();
    placement->size = size;
    hold(placement->allocation = find_allocation(handle));
    map_insert(&placements, &placement->entry, address);
    books_unlock();
    return CUDA_SUCCESS;
}

static void take_placement(struct placement *placement, struct list *taken) {
    map_remove(&placements, &placement->entry);
    placement->was_last = let_go(placement->allocation);
    list_append(taken, &placement->link);
}

/* Only a range with a gap takes a search of the whole table. */
static void take_placements(CUdeviceptr address, uint64_t size, struct list *taken) {
    uint64_t done = 0;
    for (struct placement *next;
         done < size && (next = MAP_FIND(&placements, address + done, struct placement, entry));
         done += next->size)
        take_placement(next, taken);
    if (done >= size)
        return;
    MAP_FOR_EACH (struct placement, placement, &placements, entry)
        if (placement->entry.key - address < size)
            take_placement(placement, taken);
}

CUresult on_unmap(const struct call *call, CUdeviceptr address, size_t size) {
    callback_before_unmap();
    struct list taken = LIST_INIT(taken);
    books_lock();
    take_placements(address, size, &taken);
    books_unlock();
    const CUresult result = call_driver(call);
    for (struct placement *placement; (placement = LIST_POP(&taken, struct placement, link));) {
        if (result != CUDA_SUCCESS) {
            books_lock();
            hold(placement->allocation);
            map_insert(&placements, &placement->entry, placement->entry.key);
            books_unlock();
            continue;
        }
        if (placement->was_last)
            end(placement->allocation);
        free(placement);
    }
    return result;
}
