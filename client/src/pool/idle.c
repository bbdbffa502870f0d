#include "client/src/pool/idle.h"

#include "client/src/pool/pages.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/usage.h"
#include "client/src/source/handback.h"
#include "common/bytes.h"

void arena_refresh(struct arena *arena, const struct timeline *except) {
    struct fence_set fences = {0};
    lock_acquire(&arena->lock);
    arena_collect_fences(arena, except, &fences);
    lock_release(&arena->lock);
    fences_poll(&fences);
    fence_set_clear(&fences);
    lock_acquire(&arena->lock);
    arena_settle(arena, except);
    lock_release(&arena->lock);
}

uint64_t segment_give_up(gpucache_pool *pool, struct arena *arena, struct segment *segment) {
    struct fence_set fences = {0};
    arena_flush(arena);
    if (!segment_collect_fences(segment, &fences)) {
        fence_set_clear(&fences);
        return 0;
    }
    struct mapping *mapping = arena_remove_segment(arena, segment);
    const uint64_t size = mapping->size;
    pool_count_out(pool, mapping);
    arena_summarize(pool, arena);
    source_hand_back(mapping, &fences);
    return size;
}

/* A request is met in steps: first from segments that the GPU is done with, and then from any. */
enum choice {
    CHOOSE_SUITING,  /* one that serves the waiting request as it is, with no driver call */
    CHOOSE_WITHIN,   /* the longest idle of those that are not more than is asked for */
    CHOOSE_SMALLEST, /* and one for the rest */
    CHOOSE_PAGES,    /* last, as they serve this pool whatever it asks for */
    CHOICES,
};

static unsigned steps_of(struct trim_request trim) {
    return trim.only_settled ? CHOICES : 2 * CHOICES;
}

struct giving {
    const struct memory *memory;
    const struct custom_source *custom;
    struct trim_request trim; /* what is left of it */
    uint64_t given;
    unsigned step;
};

static bool is_candidate(const struct segment *segment, const struct giving *giving) {
    return (giving->trim.from != FROM_LEASED || !segment->mapping->began_local) &&
           (giving->step >= CHOICES || segment_is_settled(segment));
}

static void give(struct giving *giving, gpucache_pool *pool, struct arena *arena,
                 struct segment *segment) {
    const uint64_t bytes = segment_give_up(pool, arena, segment);
    giving->given += bytes;
    giving->trim.bytes =
        bytes && giving->step % CHOICES == CHOOSE_SUITING ? 0 : excess(giving->trim.bytes, bytes);
}

static void give_from_arena(struct giving *giving, gpucache_pool *pool, struct arena *arena) {
    const enum choice choice = giving->step % CHOICES;
    struct segment *smallest = NULL;
    arena_flush(arena);
    if (choice == CHOOSE_PAGES) {
        const uint64_t bytes =
            pages_give_up(pool, arena, giving->trim.bytes, giving->step < CHOICES);
        giving->given += bytes;
        giving->trim.bytes = excess(giving->trim.bytes, bytes);
        return;
    }
    LIST_FOR_EACH (struct segment, segment, &arena->idle, idle_link) {
        if (giving->trim.bytes == 0)
            return;
        if (!is_candidate(segment, giving))
            continue;
        if (choice == CHOOSE_WITHIN) {
            if (segment->size <= giving->trim.bytes)
                give(giving, pool, arena, segment);
        } else if (choice == CHOOSE_SMALLEST ||
                   segment_suits(segment->size, giving->trim.wanted_size)) {
            smallest = smallest && smallest->size <= segment->size ? smallest : segment;
        }
    }
    if (smallest)
        give(giving, pool, arena, smallest);
}

/* Only the streams that idle segments wait for are asked. */
static void poll_idle(struct arena *arena) {
    struct fence_set fences = {0};
    lock_acquire(&arena->lock);
    arena_flush(arena);
    LIST_FOR_EACH (struct segment, segment, &arena->idle, idle_link)
        segment_collect_fences(segment, &fences);
    pages_collect_fences(arena, &fences);
    lock_release(&arena->lock);
    fences_poll(&fences);
    fence_set_clear(&fences);
}

static bool give_from_pool(gpucache_pool *pool, void *context) {
    struct giving *giving = context;
    if (pool->memory != giving->memory || pool->custom != giving->custom ||
        (giving->trim.from == FROM_LEASED && pool->leased == pool->local) ||
        (giving->trim.from == FROM_COUNTED && pool->options.daemon == DAEMON_OFF))
        return true;
    POOL_FOR_EACH_ARENA (arena, pool) {
        if (giving->step == 0)
            poll_idle(arena);
        lock_acquire(&arena->lock);
        give_from_arena(giving, pool, arena);
        lock_release(&arena->lock);
    }
    return giving->trim.bytes > 0;
}

uint64_t pool_give_up(gpucache_pool *pool, struct trim_request trim) {
    struct giving giving = {.memory = pool->memory, .custom = pool->custom, .trim = trim};
    while (giving.step < steps_of(trim) && give_from_pool(pool, &giving))
        giving.step++;
    return giving.given;
}

uint64_t pools_give_up(struct memory *memory, struct trim_request trim) {
    struct giving giving = {.memory = memory, .trim = trim};
    for (; giving.step < steps_of(trim) && giving.trim.bytes > 0; giving.step++)
        pools_visit(give_from_pool, &giving);
    return giving.given;
}

bool segment_give_up_now(gpucache_pool *pool, struct arena *arena, struct segment *segment) {
    arena_flush(arena);
    const bool has_gone = segment_give_up(pool, arena, segment) > 0;
    arena_summarize(pool, arena);
    return has_gone;
}

/* `wanted` if it is among the idle segments; else the last of them, or NULL. */
static struct segment *idle_or_last(struct arena *arena, const struct segment *wanted) {
    struct segment *last = LIST_LAST(&arena->idle, struct segment, idle_link);
    if (!wanted || wanted == last)
        return last;
    LIST_FOR_EACH (struct segment, segment, &arena->idle, idle_link)
        if (segment == wanted)
            return segment;
    return last;
}

void pool_shed(gpucache_pool *pool, struct arena *arena, const struct segment *newest) {
    const uint64_t limit = pool->idle_limit;
    uint64_t elsewhere = 0, given = 0;
    POOL_FOR_EACH_ARENA (other, pool) {
        lock_acquire(&other->lock);
        elsewhere += other == arena ? 0 : arena_idle_bytes(other);
        lock_release(&other->lock);
    }
    lock_acquire(&arena->lock);
    for (uint64_t bytes = 1; bytes > 0 && arena->idle_bytes > excess(limit, elsewhere);
         given += bytes) {
        arena_flush(arena);
        struct segment *chosen = idle_or_last(arena, newest);
        newest = NULL;
        bytes = chosen ? segment_give_up(pool, arena, chosen) : 0;
    }
    given += pages_give_up(pool, arena, excess(elsewhere + arena_idle_bytes(arena), limit), false);
    arena_summarize(pool, arena);
    lock_release(&arena->lock);
    /* Whoever keeps nothing wants to see the driver's free now, not a background thread's later. */
    if (given > 0 && limit == 0)
        source_finish(pool->memory, 0);
}
