/* The heap against a model that knows which ranges are live and which a stream may still write. */
#include <stdlib.h>
#include <string.h>

#include "client/src/heap/range.h"
#include "tests/support/hits.h"
#include "tests/support/runner.h"

enum { STREAMS = 3, GRAPH = STREAMS, TIMELINES };
enum { LIVE_MAX = 96, HAZARDS_MAX = 8192, STEPS = 12000 };

struct extent {
    uintptr_t address;
    uint64_t size;
    struct fence fence; /* of a hazard */
};

static struct {
    struct options options;
    struct arena *arena;
    struct timeline timelines[TIMELINES];
    struct extent live[LIVE_MAX], hazards[HAZARDS_MAX];
    size_t live_count, hazard_count;
    uintptr_t next_address;
    unsigned bin_pops, hits, runs, misses, same_stream_reuses;
} model;
static uint64_t state;

static uint64_t below(uint64_t bound) {
    return test_random(&state, bound);
}

static void start(const char *options, bool same_stream) {
    memset(&model, 0, sizeof model);
    state = test_seed();
    struct error error;
    struct sizing sizing;
    options_init(&model.options);
    REQUIRE(options_parse(&model.options, SCOPE_POOL, options, &error) == 0);
    sizing_init(&sizing, &model.options);
    sizing.same_stream = same_stream;
    model.arena = arena_new(&sizing);
    REQUIRE(model.arena);
    lock_acquire(&model.arena->lock);
    for (size_t i = 0; i < TIMELINES; i++)
        model.timelines[i].epoch = 1;
    model.timelines[GRAPH].is_private = true;
    model.next_address = GIB;
}

static void stop(void) {
    LIST_FOR_EACH (struct segment, segment, &model.arena->segments, link)
        arena_remove_segment(model.arena, segment);
    LIST_FOR_EACH (struct range, range, &model.arena->ranges, link) {
        arena_remove_range(model.arena, range);
        free(range);
    }
    arena_check(model.arena);
    arena_free(model.arena);
    for (size_t i = 0; i < TIMELINES; i++)
        CHECK_EQ(model.timelines[i].references, 0);
}

/* ---- The model ---- */

static bool overlap(struct extent a, struct extent b) {
    return a.address < b.address + b.size && b.address < a.address + a.size;
}

static void add_hazard(struct extent range) {
    REQUIRE(model.hazard_count < HAZARDS_MAX);
    if (range.size > 0 && !fence_is_complete(range.fence))
        model.hazards[model.hazard_count++] = range;
}

/* The range's new owner is on `timeline`, and has waited for `awaited`. */
static void take_over(struct extent range, const struct timeline *timeline,
                      const struct fence_set *awaited) {
    for (size_t i = 0; i < model.live_count; i++)
        REQUIRE(!overlap(range, model.live[i]));
    for (size_t i = model.hazard_count; i-- > 0;) {
        const struct extent hazard = model.hazards[i];
        if (!fence_is_complete(hazard.fence) && !overlap(range, hazard))
            continue;
        model.hazards[i] = model.hazards[--model.hazard_count];
        if (fence_is_complete(hazard.fence))
            continue;
        REQUIRE(hazard.fence.timeline == timeline || fence_set_covers(awaited, hazard.fence));
        model.same_stream_reuses += hazard.fence.timeline == timeline;
        const uintptr_t end = range.address + range.size;
        add_hazard(
            (struct extent){hazard.address, excess(range.address, hazard.address), hazard.fence});
        add_hazard((struct extent){end, excess(hazard.address + hazard.size, end), hazard.fence});
    }
}

/* A segment's mapping is its address. */
static struct extent range_of(const struct segment *segment) {
    return (struct extent){.address = (uintptr_t)segment->mapping, .size = segment->size};
}

static void check_placement(const struct block *block, uint64_t requested, bool by_the_rules) {
    const struct extent segment = range_of(block->segment);
    REQUIRE(block->address % 256 == 0 && block->size == align_up(requested, 256));
    REQUIRE(block->address >= segment.address);
    REQUIRE(block->address + block->size <= segment.address + segment.size);
    const uint64_t split = block->size * model.options.split_ratio / MILLION;
    const uint64_t largest = block->size < MIB ? SEGMENT_UNIT : max_u64(split, 32 * MIB) * 9 / 8;
    REQUIRE(!by_the_rules || segment.size <= largest + KIB);
}

/* ---- Steps ---- */

static struct block *grow(const struct request *request) {
    const struct lease_sizes sizes = sizing_lease_sizes(
        &model.arena->sizing, request->size, (struct growth){.held = model.arena->segment_bytes});
    const uint64_t size = below(4) ? sizes.preferred : sizes.least;
    const uintptr_t address = model.next_address;
    model.next_address += size; /* they touch, so a merge across two would show */
    model.misses++;
    return arena_add_segment(model.arena, (struct mapping *)address, address, size,
                             SEGMENT_IS_SHARED, request);
}

static uintptr_t allocate(uint64_t requested, struct timeline *timeline, bool use_runs) {
    struct arena *arena = model.arena;
    const struct request request = {
        .size = sizing_round(&arena->sizing, requested),
        .requested = requested,
        .timeline = arena->sizing.same_stream || timeline->is_private ? timeline : NULL};
    struct fence_set awaited = {0};
    struct run_search search = {.request = &request};
    REQUIRE(arena_prepare(arena));
    struct block *block = hit_unpark(arena, &request);
    model.bin_pops += block != NULL;
    block = block ? block : arena_take(arena, &request);
    model.hits += block != NULL;
    if (!block && use_runs) {
        search.last_resort = below(4) == 0;
        search.awaited = below(2) ? &awaited : NULL;
        struct block *run = arena_find_run(arena, &search);
        REQUIRE(!run || run_collect_fences(run, &request, &awaited));
        REQUIRE(!search.awaited || awaited.count == 0);
        REQUIRE(!fence_set_covers(&awaited, (struct fence){&model.timelines[GRAPH], 0}));
        block = run ? arena_take_run(arena, run, &request) : NULL;
        model.runs += run != NULL;
    }
    if (!block)
        block = grow(&request);
    REQUIRE(block);
    check_placement(block, requested, !search.last_resort);
    const struct extent range = {.address = block->address, .size = block->size};
    take_over(range, request.timeline, &awaited);
    fence_set_clear(&awaited);
    model.live[model.live_count++] = range;
    return range.address;
}

static void free_as_a_hit(struct extent range) {
    REQUIRE(hit_free(model.arena, range.address, range.size, range.fence));
}

static void free_slowly(struct extent range) {
    struct block *block = arena_claim(model.arena, (const void *)range.address);
    REQUIRE(block && block->size == range.size);
    REQUIRE(arena_put(model.arena, block, range.fence));
}

static void release(size_t index, struct timeline *timeline) {
    struct extent range = model.live[index];
    model.live[index] = model.live[--model.live_count];
    REQUIRE(!arena_claim(model.arena, (const char *)range.address + 1));
    range.fence = NO_FENCE;
    /* Threads can put their blocks in another order than they recorded their fences. */
    if (timeline)
        range.fence = (struct fence){timeline, timeline->epoch -
                                                   below(timeline->epoch - timeline->completed)};
    const bool may_hit = !timeline || (model.arena->sizing.same_stream && !timeline->is_private);
    (may_hit && below(4) ? free_as_a_hit : free_slowly)(range);
    REQUIRE(!arena_claim(model.arena, (const void *)range.address)); /* a double free */
    add_hazard(range);
}

static void end_graph(struct timeline *stream) {
    const struct fence fence = {stream, stream->epoch};
    REQUIRE(arena_reassign(model.arena, &model.timelines[GRAPH], fence));
    for (size_t i = 0; i < model.hazard_count; i++)
        if (model.hazards[i].fence.timeline->is_private)
            model.hazards[i].fence = fence;
}

static void give_back_an_idle_segment(void) {
    struct segment *segment = LIST_FIRST(&model.arena->idle, struct segment, idle_link);
    if (!segment)
        return;
    struct fence_set fences = {0};
    REQUIRE(segment_collect_fences(segment, &fences));
    REQUIRE(segment_is_settled(segment) == (fences.count == 0));
    take_over(range_of(segment), NULL, &fences);
    fence_set_clear(&fences);
    arena_remove_segment(model.arena, segment);
}

static uint64_t any_size(void) {
    static const uint64_t limits[] = {1024, MIB, MIB, 8 * MIB, 20 * MIB, 200 * MIB};
    static const uint64_t edges[] = {1, 256, MIB - 256, MIB - 1, MIB, 16 * MIB, 16 * MIB + 1};
    const uint64_t limit = limits[below(LENGTH(limits))];
    if (below(2)) /* sizes that come again */
        return limit / (1 + below(2));
    return below(4) ? 1 + below(limit) : edges[below(LENGTH(edges))];
}

static void step(bool draining) {
    struct timeline *stream = &model.timelines[below(STREAMS)];
    struct timeline *any = below(10) ? stream : &model.timelines[GRAPH];
    const uint64_t dice = below(100);
    if (dice < 42 && !draining && model.live_count < LIVE_MAX)
        allocate(any_size(), any, below(2));
    else if (dice < 80 && model.live_count > 0)
        release(below(model.live_count), below(8) ? any : NULL);
    else if (dice < 88)
        stream->epoch++;
    else if (dice < 92)
        stream->completed += below(stream->epoch - stream->completed);
    else if (dice < 96)
        arena_settle(model.arena, below(2) ? stream : NULL);
    else if (dice < 97)
        end_graph(stream);
    else
        give_back_an_idle_segment();
    if (below(16) == 0) /* not always, since it flushes */
        arena_check(model.arena);
}

static void run_model(void) {
    for (unsigned i = 0; i < STEPS * test_scale(); i++)
        step(i % 2000 >= 1700);
    CU_ASSERT(model.hits > 1000 && model.runs > 50 && model.misses > 50);
    CU_ASSERT(!model.arena->sizing.same_stream ||
              (model.same_stream_reuses > 100 && model.bin_pops > 20));
    stop();
}

/* ---- Tests ---- */

static void no_range_is_reused_early(void) {
    start("", true);
    run_model();
}

static void nor_where_the_cpu_touches_the_memory(void) {
    start("", false);
    run_model();
}

static void nor_with_a_loose_split_ratio(void) {
    start("split_ratio=8", true);
    run_model();
}

/* Leaves one free segment of `segment_size` with a binned block of `size` at its start. */
static void park_in_a_new_segment(uint64_t segment_size, uint64_t size) {
    struct timeline *stream = &model.timelines[0];
    const struct request request = {.size = size, .requested = size, .timeline = stream};
    const uintptr_t address = model.next_address;
    const struct extent range = {address, size, {stream, stream->epoch}};
    model.next_address += segment_size;
    REQUIRE(arena_prepare(model.arena) &&
            arena_add_segment(model.arena, (struct mapping *)address, address, segment_size,
                              SEGMENT_IS_SHARED, &request));
    free_as_a_hit(range);
    REQUIRE(arena_prepare(model.arena) && arena_take(model.arena, &request));
    free_as_a_hit(range);
}

static void a_miss_flushes_the_sizes_that_could_help_and_no_others(void) {
    static const struct {
        uint64_t segment, binned, wanted;
    } cases[] = {
        {2 * MIB, MIB - 256, 256},      {32 * MIB, MIB, 32 * MIB},      {36 * MIB, 36 * MIB, MIB},
        {54 * MIB, 32 * MIB, 54 * MIB}, {54 * MIB, 54 * MIB, 32 * MIB},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        start("", true);
        const bool is_small = cases[i].wanted < MIB;
        park_in_a_new_segment(is_small ? 32 * MIB : 2 * MIB, is_small ? MIB : 256);
        park_in_a_new_segment(GIB, GIB);
        park_in_a_new_segment(cases[i].segment, cases[i].binned);
        CHECK_EQ(arena_binned(model.arena), 3);
        arena_flush_for(model.arena, cases[i].wanted);
        CHECK_EQ(arena_binned(model.arena), 2);
        allocate(cases[i].wanted, &model.timelines[0], false);
        CHECK_EQ(model.misses, 0);
        stop();
    }
}

static void a_request_that_one_binned_size_serves_leaves_the_others(void) {
    start("", true);
    struct timeline *stream = &model.timelines[0];
    park_in_a_new_segment(40 * MIB, 40 * MIB);
    const uintptr_t best = model.next_address;
    park_in_a_new_segment(46 * MIB, 46 * MIB);
    park_in_a_new_segment(50 * MIB, 50 * MIB);
    CHECK_EQ(allocate(44 * MIB, stream, false), best);
    CHECK_EQ(arena_binned(model.arena), 2);
    stop();
}

static void a_freed_block_serves_its_own_stream_at_once_and_others_later(void) {
    start("", true);
    struct timeline *first = &model.timelines[0], *second = &model.timelines[1];
    const uintptr_t address = allocate(64 * MIB, first, false);
    release(0, first);
    CHECK_EQ(allocate(64 * MIB, first, false), address);
    release(0, first);
    CU_ASSERT(allocate(64 * MIB, second, false) != address);
    first->completed = first->epoch++;
    arena_settle(model.arena, NULL);
    CHECK_EQ(allocate(64 * MIB, second, false), address);
    stop();
}

static void neighbours_coalesce(void) {
    start("", true);
    struct timeline *stream = &model.timelines[0];
    const uintptr_t address = allocate(256 * KIB, stream, false);
    for (int i = 1; i < 8; i++)
        allocate(256 * KIB, stream, false);
    while (model.live_count > 0)
        release(model.live_count / 2, stream);
    arena_flush(model.arena);
    CHECK_EQ(allocate(1000 * KIB, stream, false), address);
    allocate(1000 * KIB, stream, false);
    CHECK_EQ(model.misses, 1);
    stop();
}

static void a_pinned_segment_is_not_idle(void) {
    start("", true);
    allocate(64 * MIB, &model.timelines[0], false);
    struct segment *segment = LIST_FIRST(&model.arena->segments, struct segment, link);
    arena_pin(model.arena, segment);
    release(0, NULL);
    CHECK_EQ(model.arena->idle_bytes, 0);
    arena_unpin(model.arena, segment);
    CHECK_EQ(model.arena->idle_bytes, 64 * MIB);
    stop();
}

/* Else a loop would keep the segment busy long after the shortage, and it would never decay. */
static void a_block_from_a_last_resort_is_not_binned(void) {
    static const uint64_t sizes[] = {256, 4 * MIB};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        start("", true);
        struct timeline *stream = &model.timelines[0];
        allocate(GIB, stream, false);
        release(0, NULL);
        const struct request request = {.size = sizes[i], .requested = 1, .timeline = stream};
        for (int round = 0; round < 3; round++) {
            struct run_search search = {.request = &request, .last_resort = true};
            struct block *block = arena_find_run(model.arena, &search);
            REQUIRE(block && (block = arena_take_run(model.arena, block, &request)));
            free_as_a_hit((struct extent){block->address, sizes[i], {stream, stream->epoch}});
            CU_ASSERT(!hit_unpark(model.arena, &request));
        }
        stop();
    }
}

static void batches_grow_with_the_arena_and_the_room(void) {
    static const struct {
        uint64_t size, held, room, preferred;
    } cases[] = {
        {MIB, 0, GIB, 2 * MIB},
        {MIB, 6 * MIB, GIB, 6 * MIB},
        {5 * MIB, GIB, GIB, 30 * MIB},
        {40 * MIB, 4 * GIB, GIB, 40 * MIB},
        {40 * MIB, 256 * MIB, 64 * GIB, 40 * MIB},
        {40 * MIB, 4 * GIB, 64 * GIB, 160 * MIB},
    };
    start("", true);
    for (size_t i = 0; i < LENGTH(cases); i++)
        CHECK_EQ(sizing_lease_sizes(&model.arena->sizing, cases[i].size,
                                    (struct growth){cases[i].held, cases[i].room})
                     .preferred,
                 cases[i].preferred);
    stop();
}

#define PAGE (8 * MIB)

static struct range *add_range(void) {
    struct range *range = calloc(1, sizeof *range + GIB / PAGE * sizeof range->pages[0]);
    REQUIRE(range);
    range->address = range->size = GIB;
    range->page_size = PAGE;
    REQUIRE(arena_add_range(model.arena, range));
    return range;
}

static struct block *fill(struct range *range, uint64_t size, uint64_t missing) {
    const struct request request = {.size = size, .requested = size};
    struct filling filling;
    REQUIRE(arena_begin_filling(model.arena, &request, &filling));
    CHECK_EQ(filling.missing, missing);
    const uintptr_t end = filling.block->address + filling.block->size;
    for (uintptr_t page = filling.block->address / PAGE * PAGE; page < end; page += PAGE)
        range_page(range, page)->state = PAGE_RESIDENT;
    struct block *block = arena_finish_filling(model.arena, &filling, &request);
    REQUIRE(block);
    arena_measure_pages(model.arena);
    arena_check(model.arena);
    return block;
}

static void a_leaving_page_keeps_its_place(void) {
    start("policy=paged,page_size=8MiB", true);
    struct range *range = add_range();
    const struct block *first = fill(range, 20 * MIB, 3 * PAGE);
    fill(range, 10 * MIB, PAGE);
    free_slowly((struct extent){first->address, 20 * MIB, NO_FENCE});
    CHECK_EQ(arena_measure_pages(model.arena), 2 * PAGE);
    CHECK_EQ(model.arena->mirror->busy, 2 * PAGE);

    struct free_pages pages;
    REQUIRE(range_find_free_pages(model.arena, range->blocks.first, true, &pages));
    arena_make_hole(model.arena, &pages);
    CHECK_EQ(fill(range, 20 * MIB, 3 * PAGE)->address, GIB + 30 * MIB);
    range->pages[0].state = range->pages[1].state = PAGE_ABSENT;
    CHECK_EQ(fill(range, 20 * MIB, 2 * PAGE)->address, GIB);
    stop();
}

/* Or the daemon would count on them while their block waits. */
static void the_free_pages_of_an_unfinished_block_are_busy(void) {
    start("policy=paged,page_size=8MiB", true);
    struct arena *arena = model.arena;
    free_slowly((struct extent){fill(add_range(), PAGE, PAGE)->address, PAGE, NO_FENCE});
    struct filling filling;
    REQUIRE(arena_begin_filling(arena, &(struct request){.size = 30 * MIB}, &filling));
    CU_ASSERT(arena_measure_pages(arena) == 0 && arena->mirror->busy == PAGE);
    arena_abandon_filling(arena, &filling);
    CU_ASSERT(arena_measure_pages(arena) == PAGE && arena->mirror->busy == 0);
    stop();
}

static const struct test tests[] = {
    TEST(no_range_is_reused_early),
    TEST(nor_where_the_cpu_touches_the_memory),
    TEST(nor_with_a_loose_split_ratio),
    TEST(a_miss_flushes_the_sizes_that_could_help_and_no_others),
    TEST(a_request_that_one_binned_size_serves_leaves_the_others),
    TEST(a_freed_block_serves_its_own_stream_at_once_and_others_later),
    TEST(neighbours_coalesce),
    TEST(a_pinned_segment_is_not_idle),
    TEST(a_block_from_a_last_resort_is_not_binned),
    TEST(batches_grow_with_the_arena_and_the_room),
    TEST(a_leaving_page_keeps_its_place),
    TEST(the_free_pages_of_an_unfinished_block_are_busy),
};
TESTS_MAIN("heap", tests)
