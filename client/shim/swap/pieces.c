#include "client/shim/swap/pieces.h"

#include <pthread.h>
#include <stdlib.h>

#include "client/shim/books.h"
#include "client/shim/pools.h"
#include "client/shim/swap/calls.h"
#include "client/shim/swap/gate.h"
#include "client/shim/tend.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void served_lock(void) {
    pthread_mutex_lock(&lock);
}

void served_unlock(void) {
    pthread_mutex_unlock(&lock);
}

/* A daemon asks this process for its idle memory too, but there may be none to ask. */
static CUresult create(int device, uint64_t size, const CUmemAllocationProp *properties,
                       enum urgency urgency, struct piece **piece) {
    int status = library->swap->create(device, size, properties, urgency == IF_SPARE, piece);
    if (status == CUDA_ERROR_OUT_OF_MEMORY && urgency == NEEDED && give_back(device))
        status = library->swap->create(device, size, properties, false, piece);
    return (CUresult)status;
}

/* The room may have come from the process's own sleep, and then the wake finds none. */
CUresult piece_take(int device, uint64_t size, const CUmemAllocationProp *properties,
                    enum urgency urgency, struct piece **piece) {
    if (!graphs_are_covered(device))
        return CUDA_ERROR_OUT_OF_MEMORY;
    gate_step_out();
    CUresult result = create(device, size, properties, urgency, piece);
    /* If it has fallen asleep meanwhile, its own caches could not be asked. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY && urgency == NEEDED && library->swap->is_quiet() &&
        gate_step_in(true) == CUDA_SUCCESS && gate_step_out())
        result = create(device, size, properties, urgency, piece);
    if (result == CUDA_SUCCESS) {
        books_count(device, 1, size, 0);
        if ((result = gate_step_in(true)) != CUDA_SUCCESS) {
            library->swap->free(*piece);
            books_count(device, -1, size, 0);
        }
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY && urgency == NEEDED)
        grant_explain_refusal();
    return result;
}

/* ---- Extents ---- */

static size_t lay_out(uint64_t size, uint64_t total, struct piece_slot *slots) {
    size_t count = 0;
    uint64_t offset = 0;
    do {
        const uint64_t step = library->swap->piece_size_for(size - offset, total);
        if (slots)
            slots[count] = (struct piece_slot){NULL, offset, step};
        offset += step;
        count++;
    } while (offset < size);
    return count;
}

static CUresult fill(struct extent *extent, struct piece_slot *slot, enum urgency urgency) {
    const CUresult result = piece_take(extent->device, slot->size, NULL, urgency, &slot->piece);
    if (result != CUDA_SUCCESS)
        return result;
    extent->count++;
    extent->size += slot->size;
    return (CUresult)library->swap->map(slot->piece, extent->base + slot->offset, slot->size);
}

static void free_pieces(struct extent *extent) {
    for (size_t i = 0; i < extent->count; i++)
        library->swap->free(extent->slots[i].piece);
    free(extent->slots);
}

CUresult extent_open(struct extent *extent, int device, uint64_t size, enum urgency urgency) {
    size_t total;
    CUresult result = cuda.total_bytes(&total, device);
    if (result != CUDA_SUCCESS || size > total) /* for which nobody need sleep */
        return result ? result : CUDA_ERROR_OUT_OF_MEMORY;
    const size_t count = lay_out(size, total, NULL);
    if (count == 0)
        return CUDA_ERROR_INVALID_VALUE;
    *extent = (struct extent){.device = device, .slots = calloc(count, sizeof *extent->slots)};
    if (!extent->slots)
        return CUDA_ERROR_OUT_OF_MEMORY;
    lay_out(size, total, extent->slots);
    result = driver.reserve(&extent->base, size, 0, 0, 0);
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = fill(extent, &extent->slots[i], urgency);
    if (result == CUDA_SUCCESS && (result = extent_set_users(extent, 0)) == CUDA_SUCCESS)
        return result;
    free_pieces(extent);
    books_count(device, -1, extent->size, 0);
    if (extent->base)
        driver.free_addresses(extent->base, size);
    return result;
}

CUresult extent_set_users(struct extent *extent, uint64_t peers) {
    const uint64_t users = peers | (uint64_t)1 << extent->device, changed = users ^ extent->users;
    int status = 0;
    for (size_t i = 0; changed && i < extent->count && status == 0; i++)
        status = library->swap->set_access(
            extent->slots[i].piece, extent->base + extent->slots[i].offset, changed, users, users);
    if (status == 0)
        extent->users = users;
    return (CUresult)status;
}

void extent_close(struct extent *extent) {
    SPARE_CAPTURES;
    free_pieces(extent);
    driver.free_addresses(extent->base, extent->size);
}
