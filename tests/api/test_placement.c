/* Which segments a pool leases, keeps and gives up, as its stats show. */
#include "common/clock.h"
#include "tests/api/node.h"
#if WITH_CUDA
#include "tests/api/device.h"
#endif

static void sizes_round_up_to_256_bytes(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *first = new_block(pool, 1, NULL);
    new_block(pool, 256, NULL);
    new_block(pool, 257, NULL);
    CU_ASSERT(stats_are(pool, &(struct gpucache_stats){.size = sizeof(struct gpucache_stats),
                                                       .requested = 514,
                                                       .live = 1024,
                                                       .leased = 2 * MIB,
                                                       .peak_leased = 2 * MIB,
                                                       .free = 2 * MIB - 1024,
                                                       .peak_live = 1024,
                                                       .peak_requested = 514,
                                                       .allocations = 3,
                                                       .capacity = stats_of(pool).capacity,
                                                       .efficiency = 1024.0 / (2 * MIB),
                                                       .efficiency_at_peak = 1024.0 / (2 * MIB),
                                                       .blocks = 3,
                                                       .segments = 1,
                                                       .leases = 1,
                                                       .local = with_daemon() ? 0 : 2 * MIB}));
    free_block(pool, first, NULL);
    CHECK_EQ(stats_of(pool).requested, 513);
    CHECK_EQ(stats_of(pool).live, 768);
}

static void a_miss_leases_by_the_blocks_size(void) {
    static const struct {
        size_t size, leased; /* beside 32 MiB */
    } cases[] = {
        {MIB - 256, 2 * MIB}, {MIB, 32 * MIB},          {5 * MIB, 30 * MIB},   {11 * MIB, 22 * MIB},
        {16 * MIB, 32 * MIB}, {16 * MIB + 1, 18 * MIB}, {99 * MIB, 100 * MIB},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        gpucache_pool *pool = new_pool(NULL);
        new_block(pool, 32 * MIB, NULL);
        new_block(pool, cases[i].size, NULL);
        CHECK_EQ(stats_of(pool).leased, 32 * MIB + cases[i].leased);
        /* Closed with its block live, the segment is not cached for the next case. */
        OK(gpucache_pool_close(pool));
    }
}

static void batches_start_small(void) {
    gpucache_pool *pool = new_pool(NULL);
    for (uint64_t live = MIB; live <= 96 * MIB; live += MIB) {
        new_block(pool, MIB, NULL);
        CU_ASSERT(stats_of(pool).leased <= 2 * live);
    }
    CHECK_EQ(stats_of(pool).leases, 7);
}

static void small_and_large_blocks_share_no_segment(void) {
    gpucache_pool *pool = new_pool(NULL);
    new_block(pool, MIB, NULL);
    new_block(pool, 256, NULL);
    CHECK_EQ(stats_of(pool).leased, 4 * MIB);

    pool = new_pool(NULL);
    new_block(pool, 256, NULL);
    new_block(pool, MIB, NULL);
    CHECK_EQ(stats_of(pool).leased, 4 * MIB);
}

static uint64_t leases_for(const char *options, size_t idle_size, size_t size) {
    gpucache_pool *pool = new_pool(options);
    free_block(pool, new_block(pool, idle_size, NULL), NULL);
    new_block(pool, size, NULL);
    const uint64_t leases = stats_of(pool).leases - 1;
    OK(gpucache_pool_close(pool));
    return leases;
}

static void a_segment_is_split_within_the_ratio(void) {
    CHECK_EQ(leases_for("split_ratio=2", 90 * MIB, 40 * MIB), 0);
    CHECK_EQ(leases_for("split_ratio=2", 92 * MIB, 40 * MIB), 1);
    CHECK_EQ(leases_for(NULL, 36 * MIB, MIB), 0);
    CHECK_EQ(leases_for(NULL, 38 * MIB, MIB), 1);
    CHECK_EQ(leases_for("split_ratio=4", 96 * MIB, 22 * MIB), 0);
}

static void the_best_fit_is_taken(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *blocks[3];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = new_block(pool, (20 + 6 * i) * MIB, NULL);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        free_block(pool, blocks[i], NULL);
    CHECK_EQ(new_block(pool, 22 * MIB, NULL), blocks[1]);
    CHECK_EQ(new_block(pool, 18 * MIB, NULL), blocks[0]);
}

static void neighbours_coalesce_in_any_order(void) {
    gpucache_pool *pool = new_pool(NULL);
    free_block(pool, new_block(pool, 32 * MIB, NULL), NULL);
    char *blocks[8];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = new_block(pool, 4 * MIB, NULL);
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        CHECK_EQ(stats_of(pool).idle, 0);
        free_block(pool, blocks[i * 3 % LENGTH(blocks)], NULL);
    }
    CHECK_EQ(stats_of(pool).idle, 32 * MIB);
    CHECK_EQ(new_block(pool, 32 * MIB, NULL), blocks[0]);
    CHECK_EQ(stats_of(pool).leases, 1);
}

static void a_full_memory_ignores_the_placement_rules(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    free_block(pool, new_block(pool, CAPACITY, NULL), NULL);
    char *base = new_block(pool, CAPACITY - 24 * MIB, NULL);
    CU_ASSERT(overlap(new_block(pool, WHOLE, NULL), WHOLE, base, CAPACITY));
    CU_ASSERT(overlap(new_block(pool, 256, NULL), 256, base, CAPACITY));
    CHECK_EQ(stats_of(pool).leases, 1);
    void *block;
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, 4 * MIB, NULL), -ENOMEM, "out of memory");
}

static void a_batch_shrinks_to_what_is_left(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(NULL);
    new_block(pool, CAPACITY - 4 * MIB, NULL);
    new_block(pool, 3 * MIB, NULL);
    CHECK_EQ(stats_of(pool).leased, CAPACITY);
}

static void idle_segments_of_any_pool_make_room(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(NULL), *other = new_pool(NULL);
    free_block(pool, new_block(pool, 100 * MIB, NULL), NULL);
    free_block(other, new_block(other, 100 * MIB, NULL), NULL);
    new_block(pool, CAPACITY, NULL);
    CHECK_EQ(stats_of(pool).leased, CAPACITY);
    CHECK_EQ(stats_of(other).leased, 0);
}

static void trim_gives_up_only_idle_segments(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *kept = new_block(pool, KIB, NULL);
    free_block(pool, new_block(pool, KIB, NULL), NULL);
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    CHECK_EQ(stats_of(pool).idle, WHOLE);
    CHECK_EQ(gpucache_pool_trim(pool), 0);
    CHECK_EQ(stats_of(pool).leased, 2 * MIB);
    CHECK_EQ(stats_of(pool).idle, 0);
    free_block(pool, kept, NULL);
    CHECK_EQ(gpucache_pool_trim(pool), 0);
    CHECK_EQ(stats_of(pool).segments, 0);
    CHECK_EQ(stats_of(pool).peak_leased, WHOLE + 2 * MIB);
    new_block(pool, KIB, NULL);
    CHECK_EQ(stats_of(pool).leases, 3);
}

static void close_gives_up_live_blocks_too(void) {
    need_capacity();
    for (int round = 0; round < 3; round++) {
        gpucache_pool *pool = new_pool(NULL);
        new_block(pool, CAPACITY - WHOLE, NULL);
        free_block(pool, new_block(pool, WHOLE, NULL), NULL);
        CHECK_EQ(gpucache_pool_close(pool), 0);
    }
}

static void idle_segments_decay(void) {
    gpucache_pool *pool = new_pool("idle_ms=1");
    new_block(pool, KIB, NULL);
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    while (stats_of(pool).segments > 1) /* the fixture ends a test that hangs */
        sleep_us(1000);
    CHECK_EQ(stats_of(pool).leased, 2 * MIB);
}

static void use_in_turn(gpucache_pool *pool, const size_t *mibs, size_t count) {
    for (size_t i = 0; i < 16 * count; i++)
        free_block(pool, new_block(pool, mibs[i % count] * MIB, NULL), NULL);
}

/* By the rules each size needs its own segment, and the three do not fit together. */
static uint64_t leases_once_repeating(const char *options, bool resets_peaks) {
    static const size_t mibs[] = {160, 90, 50};
    gpucache_pool *pool = new_pool(options);
    use_in_turn(pool, mibs, LENGTH(mibs));
    const uint64_t leases = stats_of(pool).leases;
    CU_ASSERT(leases > LENGTH(mibs));
    if (resets_peaks)
        OK(gpucache_pool_reset_peaks(pool));
    use_in_turn(pool, mibs, LENGTH(mibs));
    const uint64_t more = stats_of(pool).leases - leases;
    OK(gpucache_pool_close(pool));
    return more;
}

static void a_pool_that_trades_segments_settles(void) {
    need_capacity();
    CHECK_EQ(leases_once_repeating(KEEP_ALL, false), 0);
    CHECK_EQ(leases_once_repeating(KEEP_ALL, true), 0);
}

static void so_does_one_that_trades_them_at_a_small_limit(void) {
    static const size_t mibs[] = {80, 45, 25};
    if (!with_daemon())
        skip("only the daemon has limits");
    node_limit_clients("100MiB");
    gpucache_pool *pool = new_pool(KEEP_ALL);
    use_in_turn(pool, mibs, LENGTH(mibs));
    const uint64_t leases = stats_of(pool).leases;
    use_in_turn(pool, mibs, LENGTH(mibs));
    CHECK_EQ(stats_of(pool).leases, leases);
}

static void a_pool_that_exports_or_names_its_transport_settles_in_segments(void) {
    need_capacity();
    if (on_host())
        skip("host memory is not exported");
    CHECK_EQ(leases_once_repeating(KEEP_ALL ",transport=exportable", false), 0);
    CHECK_EQ(leases_once_repeating(KEEP_ALL ",transport=ipc", false), 0);
    CHECK_EQ(leases_once_repeating(KEEP_ALL ",transport=local", true), 0);
#if WITH_CUDA
    CHECK_EQ(need_simulator()->calls("cuMemCreate"), 0);
#endif
}

/* Pages would round it up to more than there is. */
static void all_that_is_available_can_be_one_block_in_a_tight_pool(void) {
    static const size_t mibs[] = {160, 90, 50};
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL ",page_size=8MiB");
    use_in_turn(pool, mibs, LENGTH(mibs));
    new_block(pool, 256, NULL);
    new_block(pool, CAPACITY - 2 * MIB, NULL);
    CHECK_EQ(stats_of(pool).leased, CAPACITY);
}

static void a_pool_with_nothing_beyond_its_peak_keeps_to_the_rules(void) {
    static const size_t mibs[] = {60, 220};
    need_capacity();
    gpucache_pool *pool = new_pool(KEEP_ALL);
    use_in_turn(pool, mibs, LENGTH(mibs));
    new_block(pool, 60 * MIB, NULL);
    new_block(pool, 190 * MIB, NULL);
    CHECK_EQ(stats_of(pool).leased, 250 * MIB);
}

static const struct test tests[] = {
    TEST(a_pool_that_trades_segments_settles),
    TEST(so_does_one_that_trades_them_at_a_small_limit),
    TEST(a_pool_that_exports_or_names_its_transport_settles_in_segments),
    TEST(all_that_is_available_can_be_one_block_in_a_tight_pool),
    TEST(batches_start_small),
    TEST(a_pool_with_nothing_beyond_its_peak_keeps_to_the_rules),
    TEST(sizes_round_up_to_256_bytes),
    TEST(a_miss_leases_by_the_blocks_size),
    TEST(small_and_large_blocks_share_no_segment),
    TEST(a_segment_is_split_within_the_ratio),
    TEST(the_best_fit_is_taken),
    TEST(neighbours_coalesce_in_any_order),
    TEST(a_full_memory_ignores_the_placement_rules),
    TEST(a_batch_shrinks_to_what_is_left),
    TEST(idle_segments_of_any_pool_make_room),
    TEST(trim_gives_up_only_idle_segments),
    TEST(close_gives_up_live_blocks_too),
    TEST(idle_segments_decay),
};
API_TESTS_MAIN("placement", tests, ON_HOST | ON_GPU)
