#include "client/shim/swap/heap.h"

#include <stdlib.h>

#include "client/shim/books.h"
#include "common/bytes.h"

#define SMALL_MAX MIB
_Static_assert((uint64_t)SLAB_UNIT *SLAB_UNITS == SEGMENT_UNIT, "a slab is one piece");

static struct heap *heaps;
static struct spans blocks;
static uint64_t last_serial;

/* ---- Heaps ---- */

static struct heap *add_heap(const struct context *context, CUmemoryPool pool) {
    struct heap *heap = heaps;
    while (heap && (heap->has_owner || !list_is_empty(&heap->chunks)))
        heap = heap->next;
    if (!heap && (heap = malloc(sizeof *heap))) {
        heap->next = heaps;
        heaps = heap;
    }
    if (heap)
        *heap = (struct heap){heap->next,
                              *context,
                              pool,
                              .has_owner = true,
                              .chunks = LIST_INIT(heap->chunks),
                              .live = LIST_INIT(heap->live)};
    return heap;
}

struct heap *heap_find_context(const struct context *context) {
    struct heap *heap = heaps;
    while (heap && !(heap->has_owner && !heap->pool && heap->context.id == context->id))
        heap = heap->next;
    return heap;
}

struct heap *heap_of_context(const struct context *context) {
    struct heap *heap = heap_find_context(context);
    return heap ? heap : add_heap(context, NULL);
}

struct heap *heap_find_pool(CUmemoryPool pool) {
    struct heap *heap = pool ? heaps : NULL;
    while (heap && !(heap->has_owner && heap->pool == pool))
        heap = heap->next;
    return heap;
}

struct heap *heap_add_pool(CUmemoryPool pool, int device) {
    struct heap *heap = heap_find_pool(pool);
    return heap ? heap : add_heap(&(struct context){.device = device}, pool);
}

CUresult heap_add_peer(struct heap *heap, int device) {
    CUresult result = CUDA_SUCCESS;
    heap->peers |= (uint64_t)1 << device;
    LIST_FOR_EACH (struct chunk, chunk, &heap->chunks, link)
        result = result ? result : extent_set_users(&chunk->extent, heap->peers);
    return result;
}

static void add_usage(struct usage *usage, int sign, uint64_t bytes) {
    usage->current += (uint64_t)sign * bytes;
    usage->high = max_u64(usage->high, usage->current);
}

/* ---- Chunks. One counts as live while any of its blocks is. ---- */

static unsigned units_of(uint64_t size) {
    return (unsigned)(align_up(size, SLAB_UNIT) / SLAB_UNIT);
}

static void mark(struct chunk *slab, unsigned first, unsigned count, bool is_taken) {
    for (unsigned i = first; i < first + count; i++)
        slab->taken[i / 64] ^= (uint64_t)1 << i % 64;
    slab->free_units += is_taken ? -count : count;
}

/* Returns SLAB_UNITS if there is no such run. */
static unsigned find_run(const struct chunk *slab, unsigned count) {
    for (unsigned i = 0, run = 0; slab->free_units >= count && i < SLAB_UNITS; i++) {
        if (slab->taken[i / 64] == UINT64_MAX)
            i |= 63;
        run = slab->taken[i / 64] >> i % 64 & 1 ? 0 : run + 1;
        if (run == count)
            return i + 1 - count;
    }
    return SLAB_UNITS;
}

static uint64_t close_chunk(struct heap *heap, struct chunk *chunk) {
    const uint64_t size = chunk->extent.size;
    add_usage(&heap->reserved, -1, size);
    list_remove(&chunk->link);
    extent_close(&chunk->extent);
    free(chunk);
    return size;
}

uint64_t heaps_shrink(int device) {
    uint64_t given = 0;
    for (struct heap *heap = heaps; heap; heap = heap->next)
        LIST_FOR_EACH (struct chunk, chunk, &heap->chunks, link)
            if (chunk->blocks == 0 && chunk->extent.device == device)
                given += close_chunk(heap, chunk);
    return given;
}

/* ---- Blocks ---- */

struct served *served_at(CUdeviceptr address) {
    return spans_find(&blocks, address, 1);
}

void served_set_live(struct served *block, bool is_live) {
    struct chunk *chunk = block->chunk;
    const int sign = is_live ? 1 : -1;
    const bool is_alone = is_live ? chunk->live_blocks++ == 0 : --chunk->live_blocks == 0;
    block->is_live = is_live;
    list_remove(&block->link);
    if (is_live)
        list_append(&block->heap->live, &block->link);
    block->serial = is_live ? ++last_serial : block->serial;
    add_usage(&block->heap->used, sign, block->span.size);
    books_count(chunk->extent.device, sign, is_alone ? chunk->extent.size : 0, block->span.size);
}

/* An empty slab stays for a moment, so that a loop of small blocks maps nothing. */
uint64_t served_release(struct served *block) {
    struct chunk *chunk = block->chunk;
    struct heap *heap = block->heap;
    if (chunk->is_slab)
        mark(chunk, units_of(block->span.start - chunk->extent.base), units_of(block->span.size),
             false);
    spans_remove(&blocks, &block->span);
    list_remove(&block->link);
    free(block);
    return --chunk->blocks == 0 && !chunk->is_slab ? close_chunk(heap, chunk) : 0;
}

static CUresult place(struct heap *heap, struct chunk *chunk, unsigned unit, uint64_t size,
                      CUdeviceptr *address) {
    struct served *block = malloc(sizeof *block);
    if (block)
        *block = (struct served){{chunk->extent.base + (uint64_t)unit * SLAB_UNIT, size},
                                 heap,
                                 chunk,
                                 .link = LIST_INIT(block->link)};
    if (!block || !spans_add(&blocks, &block->span)) {
        free(block);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (chunk->is_slab)
        mark(chunk, unit, units_of(size), true);
    chunk->blocks++;
    served_set_live(block, true);
    *address = block->span.start;
    return CUDA_SUCCESS;
}

static bool place_in_slab(struct heap *heap, uint64_t size, CUdeviceptr *address) {
    bool is_placed = false;
    served_lock();
    LIST_FOR_EACH (struct chunk, chunk, &heap->chunks, link) {
        const unsigned unit = find_run(chunk, units_of(size));
        if (unit < SLAB_UNITS) {
            is_placed = place(heap, chunk, unit, size, address) == CUDA_SUCCESS;
            break;
        }
    }
    served_unlock();
    return is_placed;
}

CUresult heap_allocate(struct heap *heap, uint64_t size, enum urgency urgency,
                       CUdeviceptr *address) {
    const bool is_small = size <= SMALL_MAX;
    if (is_small && place_in_slab(heap, size, address))
        return CUDA_SUCCESS;
    const int device = heap->context.device;
    const uint64_t rounded = align_up(size, SEGMENT_UNIT);
    struct chunk *chunk = calloc(1, sizeof *chunk + (is_small ? SLAB_UNITS / 8 : 0));
    CUresult result =
        chunk ? extent_open(&chunk->extent, device, rounded, urgency) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        free(chunk);
        return result;
    }
    chunk->is_slab = is_small;
    chunk->free_units = is_small ? SLAB_UNITS : 0;
    served_lock();
    list_append(&heap->chunks, &chunk->link);
    add_usage(&heap->reserved, 1, rounded);
    if ((result = extent_set_users(&chunk->extent, heap->peers)) != CUDA_SUCCESS ||
        (result = place(heap, chunk, 0, size, address)) != CUDA_SUCCESS)
        close_chunk(heap, chunk);
    books_count(device, -1, rounded, 0); /* from here on its blocks count it */
    served_unlock();
    return result;
}
