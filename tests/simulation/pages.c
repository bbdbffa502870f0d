/* A pool under policy=paged: getting a block's pages one by one, and giving up the free ones. */
#include <stdlib.h>

#include "tests/simulation/world.h"

enum { RANGE_BYTES = 160 << 20 }; /* small, so that some pools need a second */

struct range {
    uintptr_t address;
    uint64_t page_size;
    struct mapping *pages[RANGE_BYTES / SEGMENT_UNIT];
};

static struct mapping **page_at(const struct segment *segment, uintptr_t address) {
    struct range *range = segment->range;
    EXPECT(address - range->address < RANGE_BYTES);
    return &range->pages[(address - range->address) / range->page_size];
}

static bool has_page(const struct segment *segment, uintptr_t address) {
    return *page_at(segment, address) != NULL;
}

void pages_use(struct held *held, const struct block *block, bool is_ordered) {
    const uint64_t page_size = block->segment->range->page_size;
    const uintptr_t end = block->address + block->size;
    for (uintptr_t page = block->address & ~(page_size - 1); page < end; page += page_size) {
        const struct mapping *mapping = *page_at(block->segment, page);
        EXPECT(mapping && !mapping->is_leaving && mapping->chunk->size == page_size);
        use_begin(held, mapping->chunk, excess(block->address, page),
                  min_u64(end - page, page_size), is_ordered);
    }
}

/* ---- Getting them ---- */

static void end_growth(struct pool *pool, struct growth *growth) {
    pool->has_dawdled |= world.now_ms >= growth->began_ms + ANSWER_TIMEOUT_MS;
    *growth = (struct growth){0};
    pool->growth_count--;
    arena_measure_pages(pool->arena);
}

static void abandon(struct pool *pool, struct growth *growth) {
    seen.pages_abandoned += growth->is_continued;
    arena_abandon_filling(pool->arena, &growth->filling, has_page);
    end_growth(pool, growth);
    pool_check(pool);
}

static void finish(struct pool *pool, struct growth *growth) {
    const struct wish wish = growth->wish;
    const struct request request = pool_request(pool, wish);
    const struct block *block = arena_finish_filling(pool->arena, &growth->filling, &request);
    seen.pages_from_two_daemons += growth->instance != world.instance;
    seen.pages_across_reload += growth->reloads != seen.reload;
    end_growth(pool, growth);
    pool_use_block(pool, block, wish);
}

static void ask_for_next(struct pool *pool, struct growth *growth, bool has_driver_refused) {
    const uint64_t page_size = pool->arena->sizing.page_size;
    if (growth->filling.missing == 0) {
        finish(pool, growth);
        return;
    }
    while (has_page(growth->filling.block->segment, growth->page))
        growth->page += page_size;
    Wire__Lease body = WIRE__LEASE__INIT;
    body.size = body.min_size = page_size;
    body.wait_ms =
        excess(growth->patience_ms, growth->patience_ms == TIME_NEVER ? 0 : world.now_ms);
    body.only_if_spare = growth->only_if_spare;
    body.driver_refused = has_driver_refused;
    body.is_page = true;
    body.following = growth->filling.missing - page_size;
    body.is_continued = growth->is_continued;
    growth->is_asking = true;
    if (!pool_lease(pool, growth->wish, &body))
        abandon(pool, growth);
}

static void add_range(struct pool *pool) {
    struct range *range = world_new(sizeof *range);
    range->address = ++world.serial * GIB;
    range->page_size = pool->arena->sizing.page_size;
    seen.second_range += !list_is_empty(&pool->arena->ranges);
    EXPECT(arena_add_range(pool->arena, range, range->address, RANGE_BYTES));
}

void pages_grow(struct pool *pool, struct wish wish) {
    struct growth *growth = pool->growths;
    while (growth->filling.block)
        if (++growth == pool->growths + GROWTHS_MAX)
            return;
    wish.growth = growth;
    *growth = (struct growth){.wish = wish,
                              .began_ms = world.now_ms,
                              .patience_ms = time_after(world.now_ms, any_wait_ms()),
                              .only_if_spare = below(12) == 0,
                              .instance = world.instance,
                              .reloads = seen.reload};
    if (growth->patience_ms > world.now_ms)
        pool_give_back(pool, UINT64_MAX);
    const struct request request = pool_request(pool, wish);
    if (!arena_begin_filling(pool->arena, &request, has_page, &growth->filling)) {
        add_range(pool);
        EXPECT(arena_begin_filling(pool->arena, &request, has_page, &growth->filling));
    }
    pool->growth_count++;
    arena_measure_pages(pool->arena);
    growth->page = growth->filling.block->address & ~(pool->arena->sizing.page_size - 1);
    ask_for_next(pool, growth, false);
}

bool pages_resume(struct pool *pool) {
    for (struct growth *growth = pool->growths; growth < pool->growths + GROWTHS_MAX; growth++) {
        if (growth->filling.block && !growth->is_asking) {
            ask_for_next(pool, growth, false);
            return true;
        }
    }
    return false;
}

void pages_take(struct pool *pool, struct growth *growth, struct mapping *mapping) {
    mapping->segment = growth->filling.block->segment;
    mapping->page = growth->page;
    *page_at(mapping->segment, growth->page) = mapping;
    arena_fill_page(pool->arena, &growth->filling);
    growth->is_continued = true;
    growth->is_asking = false;
    if (growth->filling.missing == 0 || below(8))
        ask_for_next(pool, growth, false);
}

void pages_retry(struct pool *pool, struct growth *growth) {
    if (below(2))
        ask_for_next(pool, growth, true);
    else
        abandon(pool, growth);
}

void pages_take_refusal(struct pool *pool, struct growth *growth, uint32_t error) {
    const bool was_continued = growth->is_continued && !growth->only_if_spare;
    seen.pages_cancelled += was_continued && error == EINTR;
    abandon(pool, growth);
    /* Its room was kept for it. */
    EXPECT(!was_continued || error == EINTR || pool->has_dawdled || world.has_faults ||
           world.has_rules || world.has_driver_refused);
}

void pages_lose_session(struct pool *pool) {
    for (struct growth *growth = pool->growths; growth < pool->growths + GROWTHS_MAX; growth++)
        growth->is_asking = false;
}

/* ---- Giving them up ---- */

void pages_vacate(struct mapping *mapping) {
    *page_at(mapping->segment, mapping->page) = NULL;
    mapping->page = 0;
    mapping->is_leaving = false;
}

static void make_hole(struct pool *pool, const struct segment *segment, struct free_pages *pages) {
    struct fence_set fences = {0};
    EXPECT(arena_prepare(pool->arena) && free_pages_collect_fences(pages, &fences));
    arena_make_hole(pool->arena, pages);
    for (uintptr_t page = pages->from; page < pages->to; page += segment->range->page_size) {
        struct mapping *mapping = *page_at(segment, page);
        EXPECT(mapping && !mapping->is_leaving);
        mapping->is_leaving = true;
        for (unsigned i = 0; i < STREAMS; i++)
            mapping->fences[i] = i < fences.count ? fences.fences[i] : NO_FENCE;
        seen.page_given_up++;
    }
    fence_set_clear(&fences);
}

void pages_give_up(struct pool *pool, uint64_t bytes) {
    struct arena *arena = pool->arena;
    const bool only_settled = bytes < UINT64_MAX && !pool->process->is_answering && below(2);
    const uint64_t idle = arena_measure_pages(arena), wanted = bytes;
    uint64_t given = 0;
    LIST_FOR_EACH (struct segment, segment, &arena->ranges, shelf_link) {
        struct free_pages pages = {.after = segment->first};
        while (bytes > 0 && segment_find_free_pages(arena, pages.after, only_settled, &pages)) {
            if (pages.to - pages.from > bytes)
                pages.from = pages.to - align_up(bytes, arena->sizing.page_size);
            given += pages.to - pages.from;
            bytes = excess(wanted, given);
            make_hole(pool, segment, &pages);
        }
    }
    EXPECT(arena_measure_pages(arena) == idle - given);
    EXPECT(only_settled || given >= min_u64(idle, wanted));
}

/* Its pages are vacated. */
void pages_remove_ranges(struct pool *pool) {
    LIST_FOR_EACH (struct segment, segment, &pool->arena->ranges, shelf_link) {
        struct range *range = segment->range;
        arena_remove_segment(pool->arena, segment);
        free(range);
    }
}

void pages_abandon_all(struct pool *pool) {
    for (struct growth *growth = pool->growths; growth < pool->growths + GROWTHS_MAX; growth++) {
        seen.pages_of_the_dead += growth->is_continued;
        if (growth->filling.block)
            abandon(pool, growth);
    }
}

/* The daemon takes all that is not busy for idle. */
void pages_check(struct pool *pool) {
    uint64_t held = 0;
    LIST_FOR_EACH (struct mapping, mapping, &pool->mappings, link)
        held += mapping->segment && !mapping->is_leaving ? mapping->chunk->size : 0;
    EXPECT(arena_idle_bytes(pool->arena) + pool->arena->shared_busy_bytes == held);
}
