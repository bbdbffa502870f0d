/* An arena's blocks and lanes, beyond the hit. */
#include "client/src/heap/arena.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/heap/hit.h"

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

struct arena *arena_new(const struct shape *shape) {
    struct arena *arena = aligned_alloc(alignof(struct arena), sizeof *arena);
    if (!arena)
        return NULL;
    memset(arena, 0, sizeof *arena);
    arena->shape = *shape;
    arena->mirror = &arena->unseen;
    list_init(&arena->idle);
    list_init(&arena->shelf);
    list_init(&arena->unshelved);
    list_init(&arena->ranges);
    list_init(&arena->segments);
    if (resize_table(arena, TABLE_BITS_MIN))
        return arena;
    free(arena);
    return NULL;
}

static void close_lane(struct arena *arena, struct lane *lane) {
    map_remove(&arena->lanes, &lane->entry);
    timeline_drop(lane->timeline);
    free(lane);
}

void arena_free(struct arena *arena) {
    assert(list_is_empty(&arena->segments));
    MAP_FOR_EACH (struct lane, lane, &arena->lanes, entry)
        close_lane(arena, lane);
    map_clear(&arena->lanes);
    for (struct header_chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    free(arena->table);
    free(arena);
}

void arena_publish(struct arena *arena) {
    arena_mirror(arena);
    atomic_store_explicit(&arena->mirror->busy, arena->shared_busy_bytes, memory_order_relaxed);
    atomic_store_explicit(&arena->mirror->busy_at_live,
                          arena->shape.page_size ? 1 + arena->measured_at_live : 0,
                          memory_order_relaxed);
}

bool arena_prepare(struct arena *arena) {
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

struct lane *arena_find_lane(struct arena *arena, struct timeline *timeline) {
    return timeline ? MAP_FIND(&arena->lanes, (uintptr_t)timeline, struct lane, entry)
                    : &arena->clean;
}

struct lane *arena_open_lane(struct arena *arena, struct timeline *timeline) {
    if (!timeline)
        return &arena->clean;
    struct lane *lane = arena_find_lane(arena, timeline);
    if (lane || !(lane = calloc(1, sizeof *lane)))
        return lane;
    lane->timeline = timeline_hold(timeline);
    lane->takes_clean = arena_lanes_take_clean(arena, timeline);
    map_insert(&arena->lanes, &lane->entry, (uintptr_t)timeline);
    return lane;
}

struct block *lane_search(const struct arena *arena, const struct lane *lane, uint64_t size) {
    const unsigned first_class = first_class_for(arena, size);
    const unsigned end =
        first_class ? CLASS_COUNT : size_class_of(shape_reach(&arena->shape, size)) + 1;
    for (unsigned c = lane_class_from(lane, first_class + size_class_of(size)); c < end;
         c = lane_class_from(lane, c + 1)) {
        struct block *best = NULL, *block = lane->heads[c];
        for (int seen = 0; block && seen < LANE_SCAN_MAX; seen++, block = block->next) {
            if (!block_serves(block, size) || (best && best->size <= block->size))
                continue;
            if (block->size == size)
                return block;
            best = block;
        }
        if (best)
            return best;
    }
    return NULL;
}

struct block *arena_prefer_clean(const struct arena *arena, struct block *block, uint64_t size) {
    if (block && block->size == size)
        return block;
    struct block *clean = lane_find(arena, &arena->clean, size);
    return clean && (!block || clean->size < block->size) ? clean : block;
}

static struct block *find(struct arena *arena, const struct request *request) {
    const struct lane *lane = request->timeline ? arena_find_lane(arena, request->timeline) : NULL;
    return arena_find(arena, lane ? lane : &arena->clean, request->size);
}

struct block *arena_take(struct arena *arena, const struct request *request) {
    struct block *block = find(arena, request);
    if (!block && arena_parked(arena) > 0) {
        arena_flush_for(arena, request->size);
        block = find(arena, request);
    }
    while (!block && arena_unshelve(arena, request->size))
        block = find(arena, request);
    if (block) {
        block = block_split(arena, block, request->size);
        block_make_live(arena, block, request->requested, &request->origin);
    }
    return block;
}

struct block *arena_claim(struct arena *arena, const void *address) {
    struct block **link = table_find(arena, (uintptr_t)address);
    struct block *block = *link;
    if (!block || block->note == BLOCK_PARKED)
        return NULL;
    table_remove(arena, link);
    return block;
}

void arena_relist(struct arena *arena, struct block *block) {
    table_insert(arena, block);
}

static void swallow_if_clean(struct arena *arena, struct block *block, struct block *neighbour) {
    if (!neighbour || neighbour->lane != &arena->clean)
        return;
    block->address = min_u64(block->address, neighbour->address);
    block->size += neighbour->size;
    lane_remove(&arena->clean, neighbour);
    block_dissolve(arena, neighbour);
}

/* Puts a block that is in no lane into one, merged with its neighbours there. */
ALWAYS_INLINE void lane_merge(struct arena *arena, struct lane *lane, struct block *block,
                              uint64_t fence_number) {
    struct block *left = block_or(block->left, block), *right = block_or(block->right, block);
    const bool with_left = left->lane == lane, with_right = right->lane == lane;
    if (!with_left && !with_right) {
        block->fence_number = fence_number;
        lane_insert(lane, block);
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
            lane_remove(lane, left);
            block_dissolve(arena, left);
        }
    }
    merged->size += block->size;
    merged->fence_number = max_u64(merged->fence_number, fence_number);
    block_dissolve(arena, block);
    lane_reclassify(lane, merged);
}

void arena_merge(struct arena *arena, struct lane *lane, struct block *block,
                 uint64_t fence_number) {
    segment_unuse(arena, block->segment);
    if (arena->clean.summary && lane->takes_clean) {
        swallow_if_clean(arena, block, block->left);
        swallow_if_clean(arena, block, block->right);
    }
    lane_expect(lane, fence_number);
    lane_merge(arena, lane, block, fence_number);
}

bool arena_put(struct arena *arena, struct block *block, struct fence fence) {
    struct lane *lane = arena_open_lane(arena, fence.timeline);
    if (!lane)
        return false;
    block_count_out(arena, block);
    arena_merge(arena, lane, block, fence.number);
    if (arena->live == 0)
        arena_shelve(arena);
    return true;
}

void arena_put_loose(struct arena *arena, struct block *block, struct fence fence) {
    segment_use(block->segment);
    arena_merge(arena, arena_find_lane(arena, fence.timeline), block, fence.number);
}

void arena_collect_fences(struct arena *arena, const struct timeline *except,
                          struct fence_set *set) {
    MAP_FOR_EACH (struct lane, lane, &arena->lanes, entry) {
        if (lane->timeline == except)
            continue;
        arena_flush_lane(arena, lane);
        if (lane->summary && !lane->timeline->is_private)
            fence_set_add(set, (struct fence){lane->timeline, lane->newest});
    }
}

/* Moves the blocks with fence numbers up to `limit`. */
static void move_blocks(struct arena *arena, struct lane *from, uint64_t limit, struct lane *to,
                        uint64_t fence_number) {
    lane_expect(to, fence_number);
    for (int c = lane_class_below(from, CLASS_COUNT); c >= 0;
         c = lane_class_below(from, (unsigned)c)) {
        for (struct block *block = from->heads[c], *next; block; block = next) {
            next = block->next;
            if (block->fence_number <= limit) {
                lane_remove(from, block);
                block->lane = NULL;
                lane_merge(arena, to, block, fence_number);
            }
        }
    }
}

void arena_settle(struct arena *arena, const struct timeline *except) {
    MAP_FOR_EACH (struct lane, lane, &arena->lanes, entry) {
        if (lane->timeline == except || lane->timeline->is_private)
            continue;
        const uint64_t completed = atomic_load(&lane->timeline->completed);
        if (lane->oldest <= completed) {
            move_blocks(arena, lane, completed, &arena->clean, 0);
            lane->oldest = completed + 1;
        }
        if (lane_is_empty(lane) && !lane->permanent)
            close_lane(arena, lane);
    }
}

bool arena_reassign(struct arena *arena, struct timeline *from, struct fence fence) {
    struct lane *lane = arena_find_lane(arena, from);
    if (!lane)
        return true;
    struct lane *to = arena_open_lane(arena, fence.timeline);
    if (!to)
        return false;
    move_blocks(arena, lane, UINT64_MAX, to, fence.number);
    close_lane(arena, lane);
    return true;
}

void arena_pin(struct arena *arena, struct segment *segment) {
    segment_use(segment);
    segment_activate(arena, segment);
}

void arena_unpin(struct arena *arena, struct segment *segment) {
    segment_deactivate(arena, segment);
    segment_unuse(arena, segment);
}
