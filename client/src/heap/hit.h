/* The steps of a hit, inline: push and pop; find, carve and list. */
#pragma once

#include "client/src/heap/arena.h"
#include "common/bytes.h"

ALWAYS_INLINE unsigned first_class_for(const struct arena *arena, uint64_t size) {
    return size < arena->sizing.small_below ? SMALL_CLASS_FIRST : 0;
}

/* Whether clean ranges join that timeline's free list, so that a program with one stream searches
 * only one. Not where the stream cannot reuse them at once, nor where one stream's fence would then
 * keep a whole huge segment from the others. */
static inline bool arena_free_lists_take_clean(const struct arena *arena,
                                               const struct timeline *timeline) {
    return timeline && !timeline->is_private && arena->sizing.same_stream &&
           arena->sizing.splitting != SPLIT_FREELY;
}

/* From that class on. */
struct block *free_list_search(const struct arena *arena, const struct free_list *free_list,
                               uint64_t size, unsigned size_class);

/* The best fit, to within a class. The two likely answers are tried here. */
ALWAYS_INLINE struct block *free_list_find(const struct arena *arena,
                                           const struct free_list *free_list, uint64_t size) {
    const unsigned first_class = first_class_for(arena, size);
    const unsigned size_class = first_class + size_class_of(size);
    const unsigned found = free_list_class_from(free_list, size_class);
    if (UNLIKELY(found >= (first_class ? CLASS_COUNT : SMALL_CLASS_FIRST)))
        return NULL;
    struct block *block = free_list->heads[found];
    if (LIKELY(((found != size_class) | (block->size == size)) &
               (block->segment->min_request <= size)))
        return block;
    return free_list_search(arena, free_list, size, found);
}

struct block *arena_prefer_clean(const struct arena *arena, struct block *block, uint64_t size);

ALWAYS_INLINE struct block *arena_find(const struct arena *arena, const struct free_list *free_list,
                                       uint64_t size) {
    struct block *block = free_list_find(arena, free_list, size);
    return UNLIKELY(arena->clean.summary) && free_list != &arena->clean
               ? arena_prefer_clean(arena, block, size)
               : block;
}

ALWAYS_INLINE void arena_mirror(const struct arena *arena) {
    struct page_counters *mirror = arena->mirror;
    const uint64_t live = arena->live, requested = arena->requested;
    atomic_store_explicit(&mirror->live, live, memory_order_relaxed);
    atomic_store_explicit(&mirror->requested, requested, memory_order_relaxed);
}

ALWAYS_INLINE void segment_activate(struct arena *arena, struct segment *segment) {
    if (LIKELY(++segment->active != 1))
        return;
    segment->idle_seen_ms = 0;
    arena->idle_bytes -= segment->size;
    arena->shared_busy_bytes += segment->shared_size;
    atomic_store_explicit(&arena->mirror->busy, arena->shared_busy_bytes, memory_order_relaxed);
}

/* Returns whether it is now idle, as do the next steps that end in it. */
ALWAYS_INLINE bool segment_deactivate(struct arena *arena, struct segment *segment) {
    if (LIKELY(--segment->active > 0))
        return false;
    arena->idle_bytes += segment->size;
    arena->shared_busy_bytes -= segment->shared_size;
    atomic_store_explicit(&arena->mirror->busy, arena->shared_busy_bytes, memory_order_relaxed);
    return true;
}

ALWAYS_INLINE void segment_use(struct segment *segment) {
    if (segment->users++ == 0)
        list_remove(&segment->idle_link);
}

ALWAYS_INLINE void segment_unuse(struct arena *arena, struct segment *segment) {
    if (--segment->users == 0)
        list_append(&arena->idle, &segment->idle_link);
}

ALWAYS_INLINE struct block *header_take(struct arena *arena) {
    struct block *header = arena->spare_headers;
    arena->spare_headers = header->next;
    return header;
}

ALWAYS_INLINE void header_return(struct arena *arena, struct block *header) {
    header->next = arena->spare_headers;
    arena->spare_headers = header;
}

/* Takes a block out of its segment's chain; a neighbour has taken over its range. */
ALWAYS_INLINE void block_dissolve(struct arena *arena, struct block *block) {
    struct block *left = block->left, *right = block->right;
    *(left ? &left->right : &block->segment->first) = right;
    block_or(right, block)->left = left;
    header_return(arena, block);
}

/* Takes the front of a free block out of its free list. The rest keeps the header and the fence. */
ALWAYS_INLINE struct block *block_split(struct arena *arena, struct block *free_block,
                                        uint64_t size) {
    struct block *block = free_block;
    if (free_block->size == size) {
        free_list_remove(free_block->free_list, free_block);
    } else {
        block = header_take(arena);
        block->address = free_block->address;
        block->size = size;
        block->segment = free_block->segment;
        block->left = free_block->left;
        block->right = free_block;
        *(block->left ? &block->left->right : &block->segment->first) = block;
        free_block->left = block;
        free_block->address += size;
        free_block->size -= size;
        free_list_reclassify(free_block->free_list, free_block);
    }
    block->free_list = NULL;
    return block;
}

ALWAYS_INLINE struct block **table_bucket(const struct arena *arena, uintptr_t address) {
    return &arena->table[map_hash(address) >> arena->table_shift];
}

ALWAYS_INLINE void table_insert(struct arena *arena, struct block *block) {
    struct block **bucket = table_bucket(arena, block->address);
    block->next = *bucket;
    *bucket = block;
    arena->block_count++;
}

/* The live or binned block at `address`, or NULL. */
ALWAYS_INLINE struct block *table_get(const struct arena *arena, uintptr_t address) {
    struct block *block = *table_bucket(arena, address);
    while (LIKELY(block) && UNLIKELY(block->address != address))
        block = block->next;
    return block;
}

ALWAYS_INLINE void table_remove(struct arena *arena, const struct block *block) {
    struct block **link = table_bucket(arena, block->address);
    while (UNLIKELY(*link != block))
        link = &(*link)->next;
    *link = block->next;
    arena->newest = &arena->no_block;
    arena->block_count--;
}

/* Returns whether the arena has passed a mark, as do the next steps that end in it. */
ALWAYS_INLINE bool block_count_in(struct arena *arena, struct block *block, uint64_t requested,
                                  const struct origin *origin) {
    DEBUG_ASSERT(lock_is_held(&arena->lock) && requested > 0);
    const uint64_t live = arena->live + block->size, all_requested = arena->requested + requested;
    block->requested = requested;
    block->origin = *origin;
    arena->newest = block;
    arena->live = live;
    arena->requested = all_requested;
    arena_mirror(arena);
    segment_activate(arena, block->segment);
    return arena_passes_mark(arena, live, all_requested);
}

ALWAYS_INLINE bool block_count_out(struct arena *arena, struct block *block) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct segment *segment = block->segment;
    arena->live -= block->size;
    arena->requested -= block->requested;
    block->requested = 0;
    arena_mirror(arena);
    return segment_deactivate(arena, segment);
}

ALWAYS_INLINE bool block_make_live(struct arena *arena, struct block *block, uint64_t requested,
                                   const struct origin *origin) {
    arena->carves++;
    block->bin_offset = UNLIKELY(block->segment->range) ? NO_BIN : bin_offset_of(block->size);
    table_insert(arena, block);
    segment_use(block->segment);
    return block_count_in(arena, block, requested, origin);
}

/* The fast bin is open for its size. */
ALWAYS_INLINE bool fast_bin_push(struct arena *arena, struct fast_bin *bin, struct block *block,
                                 uint64_t fence_number) {
    block->fence_number = fence_number;
    block->below = bin->top;
    bin->top = block;
    arena->bin_pushes++;
    return block_count_out(arena, block);
}

/* Frees a live block in the table whose size has no open fast bin. A size that is
 * offered twice, with no other for that fast bin in between, gets it. Returns whether its segment,
 * or some page, may now be idle. */
ALWAYS_INLINE bool arena_offer(struct arena *arena, struct free_list *free_list,
                               struct block *block, uint64_t fence_number) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct fast_bin *bin = free_list_bin_at(free_list, block->bin_offset);
    if (bin->size == ~block->size) {
        fast_bin_toggle(free_list, bin);
        free_list->open_count++;
        return fast_bin_push(arena, bin, block, fence_number);
    }
    table_remove(arena, block);
    if (block->bin_offset != NO_BIN) {
        if (fast_bin_is_open(free_list, bin))
            fast_bin_close(arena, free_list, bin);
        bin->size = ~block->size;
    }
    const bool may_be_idle = block_count_out(arena, block) || block->segment->range;
    arena_merge(arena, free_list, block, fence_number);
    return may_be_idle;
}

/* Makes its top block live. */
ALWAYS_INLINE bool fast_bin_pop(struct arena *arena, struct fast_bin *bin, struct block *block,
                                uint64_t requested, const struct origin *origin) {
    bin->top = block->below;
    arena->bin_pops++;
    return block_count_in(arena, block, requested, origin);
}

static inline void free_list_expect(struct free_list *free_list, uint64_t fence_number) {
    free_list->newest = max_u64(free_list->newest, fence_number);
    free_list->oldest = min_u64(free_list->oldest, fence_number);
}
