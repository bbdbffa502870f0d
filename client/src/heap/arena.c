/* An arena's blocks and free lists, beyond the hit. */
#include "client/src/heap/arena.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/heap/hit.h"
#include "client/src/heap/range.h"

enum { TABLE_BITS_MIN = 11, CHUNK_HEADERS = 256 };

struct header_chunk {
    struct header_chunk *next;
    struct block headers[CHUNK_HEADERS];
};

/* Keeps the table at most half full. */
static bool resize_table(struct arena *arena, unsigned bits) {
    struct block **old = arena->table, **table = calloc((size_t)1 << bits, sizeof *table);
    if (!table)
        return false;
    const uint64_t old_buckets = 2 * arena->table_limit;
    arena->table = table;
    arena->table_shift = 64 - bits;
    arena->table_limit = (uint64_t)1 << (bits - 1);
    arena->block_count = 0;
    for (uint64_t i = 0; i < old_buckets; i++) {
        for (struct block *block = old[i], *next; block; block = next) {
            next = block->next;
            table_insert(arena, block);
        }
    }
    free(old);
    return true;
}

struct arena *arena_new(const struct sizing *sizing) {
    struct arena *arena = aligned_alloc(alignof(struct arena), sizeof *arena);
    if (!arena)
        return NULL;
    memset(arena, 0, sizeof *arena);
    arena->sizing = *sizing;
    arena->mirror = &arena->unseen;
    arena->newest = &arena->no_block;
    list_init(&arena->idle);
    list_init(&arena->shelf.segments);
    list_init(&arena->shelf.taken);
    list_init(&arena->ranges);
    list_init(&arena->segments);
    if (resize_table(arena, TABLE_BITS_MIN))
        return arena;
    free(arena);
    return NULL;
}

static void close_free_list(struct arena *arena, struct free_list *free_list) {
    map_remove(&arena->free_lists, &free_list->entry);
    timeline_drop(free_list->timeline);
    arena->closed_lists++;
    free(free_list);
}

void arena_free(struct arena *arena) {
    DEBUG_ASSERT(arena->live == 0 && arena->requested == 0 && arena->block_count == 0 &&
                 arena->segment_bytes == 0 && arena->idle_bytes == 0 &&
                 arena->shared_busy_bytes == 0 && arena->page_bytes == 0);
    assert(list_is_empty(&arena->segments) && list_is_empty(&arena->ranges));
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry)
        close_free_list(arena, free_list);
    map_clear(&arena->free_lists);
    for (struct header_chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    free(arena->table);
    free(arena);
}

void arena_publish(struct arena *arena) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    arena_mirror(arena);
    atomic_store_explicit(&arena->mirror->busy, arena->shared_busy_bytes, memory_order_relaxed);
    atomic_store_explicit(&arena->mirror->busy_at_live,
                          arena->page_bytes ? 1 + arena->measured_at_live : 0,
                          memory_order_relaxed);
}

bool arena_prepare(struct arena *arena) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    if (arena->block_count >= arena->table_limit &&
        !resize_table(arena, 64 - arena->table_shift + 1))
        return false;
    /* A new segment takes one header, and carving it another. */
    if (arena->spare_headers && arena->spare_headers->next)
        return true;
    struct header_chunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk)
        return false;
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    for (size_t i = CHUNK_HEADERS; i > 0; i--)
        header_return(arena, &chunk->headers[i - 1]);
    return true;
}

struct free_list *arena_find_free_list(struct arena *arena, struct timeline *timeline) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    return timeline ? MAP_FIND(&arena->free_lists, (uintptr_t)timeline, struct free_list, entry)
                    : &arena->clean;
}

struct free_list *arena_open_free_list(struct arena *arena, struct timeline *timeline) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    if (!timeline)
        return &arena->clean;
    struct free_list *free_list = arena_find_free_list(arena, timeline);
    if (free_list || !(free_list = calloc(1, sizeof *free_list)))
        return free_list;
    free_list->timeline = timeline_hold(timeline);
    free_list->takes_clean = arena_free_lists_take_clean(arena, timeline);
    map_insert(&arena->free_lists, &free_list->entry, (uintptr_t)timeline);
    return free_list;
}

ALWAYS_INLINE struct block *best_in_class(struct block *block, uint64_t size) {
    struct block *best = NULL;
    for (int seen = 0; block && seen < FREE_LIST_SCAN_MAX; seen++, block = block->next) {
        if (!block_serves(block, size) || (best && best->size <= block->size))
            continue;
        if (block->size == size)
            return block;
        best = block;
    }
    return best;
}

NOINLINE static struct block *search_above(const struct arena *arena,
                                           const struct free_list *free_list, uint64_t size,
                                           unsigned size_class) {
    const uint64_t reach = arena->page_bytes ? BYTES_MAX : sizing_reach(&arena->sizing, size);
    const unsigned end = first_class_for(arena, size) ? CLASS_COUNT : size_class_of(reach) + 1;
    struct block *best = NULL;
    while (!best && (size_class = free_list_class_from(free_list, size_class + 1)) < end)
        best = best_in_class(free_list->heads[size_class], size);
    return best;
}

struct block *free_list_search(const struct arena *arena, const struct free_list *free_list,
                               uint64_t size, unsigned size_class) {
    struct block *best = best_in_class(free_list->heads[size_class], size);
    return best ? best : search_above(arena, free_list, size, size_class);
}

struct block *arena_prefer_clean(const struct arena *arena, struct block *block, uint64_t size) {
    if (block && block->size == size)
        return block;
    struct block *clean = free_list_find(arena, &arena->clean, size);
    return clean && (!block || clean->size < block->size) ? clean : block;
}

struct block *arena_claim(struct arena *arena, const void *address) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct block *block = table_get(arena, (uintptr_t)address);
    if (!block || block_is_binned(block))
        return NULL;
    table_remove(arena, block);
    return block;
}

void arena_relist(struct arena *arena, struct block *block) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    table_insert(arena, block);
}

static void swallow_if_clean(struct arena *arena, struct block *block, struct block *neighbour) {
    if (!neighbour || neighbour->free_list != &arena->clean)
        return;
    block->address = min_u64(block->address, neighbour->address);
    block->size += neighbour->size;
    free_list_remove(&arena->clean, neighbour);
    block_dissolve(arena, neighbour);
}

/* Puts a block that is in no free list into one, merged with its neighbours there. */
ALWAYS_INLINE void free_list_merge(struct arena *arena, struct free_list *free_list,
                                   struct block *block, uint64_t fence_number) {
    struct block *left = block_or(block->left, block), *right = block_or(block->right, block);
    const bool with_left = left->free_list == free_list, with_right = right->free_list == free_list;
    if (!with_left && !with_right) {
        block->fence_number = fence_number;
        free_list_insert(free_list, block);
        return;
    }
    /* The neighbour's header stays, and often its class does too. */
    struct block *merged = with_right ? right : left;
    if (with_right) {
        right->address = block->address;
        if (with_left) {
            right->address = left->address;
            right->size += left->size;
            fence_number = max_u64(fence_number, left->fence_number);
            free_list_remove(free_list, left);
            block_dissolve(arena, left);
        }
    }
    merged->size += block->size;
    merged->fence_number = max_u64(merged->fence_number, fence_number);
    block_dissolve(arena, block);
    free_list_reclassify(free_list, merged);
}

void arena_merge(struct arena *arena, struct free_list *free_list, struct block *block,
                 uint64_t fence_number) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    if (UNLIKELY(block->segment->range))
        range_note_free(arena, block);
    segment_unuse(arena, block->segment);
    if (arena->clean.summary && free_list->takes_clean) {
        swallow_if_clean(arena, block, block->left);
        swallow_if_clean(arena, block, block->right);
    }
    free_list_expect(free_list, fence_number);
    free_list_merge(arena, free_list, block, fence_number);
}

bool arena_put(struct arena *arena, struct block *block, struct fence fence) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct free_list *free_list = arena_open_free_list(arena, fence.timeline);
    if (!free_list)
        return false;
    block_count_out(arena, block);
    arena_merge(arena, free_list, block, fence.number);
    if (arena->live == 0)
        arena_shelve(arena);
    return true;
}

void arena_put_loose(struct arena *arena, struct block *block, struct fence fence) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    segment_use(block->segment);
    arena_merge(arena, arena_find_free_list(arena, fence.timeline), block, fence.number);
}

void arena_collect_fences(struct arena *arena, const struct timeline *except,
                          struct fence_set *set) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry) {
        if (free_list->timeline == except)
            continue;
        arena_flush_free_list(arena, free_list);
        if (free_list->summary && !free_list->timeline->is_private)
            fence_set_add(set, (struct fence){free_list->timeline, free_list->newest});
    }
}

/* Moves the blocks with fence numbers up to `limit`. */
static void move_blocks(struct arena *arena, struct free_list *from, uint64_t limit,
                        struct free_list *to, uint64_t fence_number) {
    free_list_expect(to, fence_number);
    for (int c = free_list_class_below(from, CLASS_COUNT); c >= 0;
         c = free_list_class_below(from, (unsigned)c)) {
        for (struct block *block = from->heads[c], *next; block; block = next) {
            next = block->next;
            if (block->fence_number <= limit) {
                free_list_remove(from, block);
                block->free_list = NULL;
                free_list_merge(arena, to, block, fence_number);
            }
        }
    }
}

void arena_settle(struct arena *arena, const struct timeline *except) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry) {
        if (free_list->timeline == except || free_list->timeline->is_private)
            continue;
        const uint64_t completed = atomic_load(&free_list->timeline->completed);
        if (free_list->oldest <= completed) {
            move_blocks(arena, free_list, completed, &arena->clean, 0);
            free_list->oldest = completed + 1;
        }
        if (free_list_is_empty(free_list) && !free_list->permanent)
            close_free_list(arena, free_list);
    }
}

bool arena_reassign(struct arena *arena, struct timeline *from, struct fence fence) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct free_list *free_list = arena_find_free_list(arena, from);
    if (!free_list)
        return true;
    struct free_list *to = arena_open_free_list(arena, fence.timeline);
    if (!to)
        return false;
    move_blocks(arena, free_list, UINT64_MAX, to, fence.number);
    arena->idle_page_bound = arena->page_bytes;
    close_free_list(arena, free_list);
    return true;
}

void arena_pin(struct arena *arena, struct segment *segment) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    segment_use(segment);
    segment_activate(arena, segment);
}

void arena_unpin(struct arena *arena, struct segment *segment) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    segment_deactivate(arena, segment);
    segment_unuse(arena, segment);
}
