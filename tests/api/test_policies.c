/* What each policy rounds to, leases and keeps; the limits on the cache; alignment. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/api/fixture.h"

static const char *const policies[] = {"policy=pool", "policy=bins", "policy=exact",
                                       "policy=linear,initial_size=8MiB,grow_size=8MiB",
                                       "policy=direct"};

/* What a request adds to the live bytes. */
static uint64_t rounded(gpucache_pool *pool, size_t size) {
    const uint64_t before = stats_of(pool).live;
    void *block;
    OK(gpucache_pool_alloc(pool, &block, size, NULL));
    const uint64_t after = stats_of(pool).live;
    free_block(pool, block, NULL);
    return after - before;
}

static void check_too_large(gpucache_pool *pool, size_t limit, const char *advice) {
    char text[64];
    void *block = &block;
    const uint64_t leases = stats_of(pool).leases;
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, limit + 1, NULL), -E2BIG, advice);
    snprintf(text, sizeof text, "(%zu bytes)", limit + 1);
    CHECK_HAS(gpucache_last_error(), text);
    snprintf(text, sizeof text, "(%zu bytes)", limit);
    CHECK_HAS(gpucache_last_error(), text);
    CU_ASSERT(!block);
    CHECK_EQ(stats_of(pool).leases, leases);
}

/* ---- bins ---- */

static void bins_are_powers_of_two_by_default(void) {
    gpucache_pool *pool = new_pool("policy=bins");
    CHECK_EQ(rounded(pool, 1), 256);
    for (size_t bin = 256; bin <= 32 * MIB; bin *= 2) {
        CHECK_EQ(rounded(pool, bin), bin);
        CHECK_EQ(rounded(pool, bin + 1), 2 * bin);
    }
    check_too_large(pool, GIB, "raise max_bin");
}

static void bins_of_growth_8(void) {
    static const size_t bins[] = {512, 4 * KIB, 32 * KIB, 256 * KIB, 2 * MIB};
    gpucache_pool *pool = new_pool("policy=bins,bin_growth=8,min_bin=3,max_bin=7");
    for (size_t i = 0; i < LENGTH(bins); i++) {
        CHECK_EQ(rounded(pool, i ? bins[i - 1] + 1 : 1), bins[i]);
        CHECK_EQ(rounded(pool, bins[i]), bins[i]);
    }
    check_too_large(pool, 2 * MIB, "raise max_bin");
}

static void above_the_last_bin_a_block_can_have_its_own_size_uncached(void) {
    gpucache_pool *pool =
        new_pool("policy=bins,bin_growth=8,min_bin=3,max_bin=7,above_max_bin=uncached," KEEP_ALL);
    free_block(pool, new_block(pool, MIB + 1, NULL), NULL);
    CHECK_EQ(stats_of(pool).leased, 2 * MIB);
    for (int round = 0; round < 3; round++) {
        char *block = new_block(pool, 11 * MIB + 1, NULL);
        CHECK_EQ(stats_of(pool).live, 11 * MIB + 256);
        CHECK_EQ(stats_of(pool).leased, 14 * MIB);
        free_block(pool, block, NULL);
        CHECK_EQ(stats_of(pool).leased, 2 * MIB);
    }
}

/* A bin takes up a multiple of 256 bytes, so that the next block is aligned. */
static void bins_of_growth_3(void) {
    gpucache_pool *pool = new_pool("policy=bins,bin_growth=3,min_bin=2,max_bin=14");
    size_t bin = 9;
    for (int power = 2; power < 14; power++, bin *= 3) {
        CHECK_EQ(rounded(pool, bin), align_up(bin, 256));
        CHECK_EQ(rounded(pool, bin + 1), align_up(3 * bin, 256));
        new_block(pool, bin, NULL);
    }
    CHECK_EQ(rounded(pool, bin), align_up(bin, 256));
    check_too_large(pool, bin, "raise max_bin");
}

static void a_bin_serves_only_its_own_sizes(void) {
    gpucache_pool *pool = new_pool("policy=bins");
    char *block = new_block(pool, 5 * MIB, NULL);
    free_block(pool, block, NULL);
    CU_ASSERT(!overlap(new_block(pool, 4 * MIB, NULL), 4 * MIB, block, 8 * MIB));
    CHECK_EQ(new_block(pool, 7 * MIB, NULL), block);
    CHECK_EQ(stats_of(pool).leased, 12 * MIB);
}

static void small_bins_share_segments(void) {
    gpucache_pool *pool = new_pool("policy=bins");
    for (int i = 0; i < 100000; i++)
        new_block(pool, 256, NULL);
    CHECK_EQ(stats_of(pool).blocks, 100000);
    CU_ASSERT(stats_of(pool).leased <= 28 * MIB);
}

/* ---- exact ---- */

static void exact_reuses_only_an_equal_size(void) {
    gpucache_pool *pool = new_pool("policy=exact");
    const size_t size = 3 * MIB + 256;
    CHECK_EQ(rounded(pool, 1000), 1024);
    char *block = new_block(pool, size, NULL);
    free_block(pool, block, NULL);
    CU_ASSERT(!overlap(new_block(pool, size - 256, NULL), size - 256, block, size));
    CU_ASSERT(!overlap(new_block(pool, size + 256, NULL), size + 256, block, size));
    CU_ASSERT(!overlap(new_block(pool, MIB, NULL), MIB, block, size));
    const uint64_t leases = stats_of(pool).leases;
    CHECK_EQ(new_block(pool, size, NULL), block);
    CHECK_EQ(stats_of(pool).leases, leases);
}

/* ---- linear ---- */

static void linear_takes_initial_size_at_open(void) {
    gpucache_pool *pool = new_pool("policy=linear,initial_size=64MiB,grow_size=16MiB");
    CHECK_EQ(stats_of(pool).leased, 64 * MIB);
    CHECK_EQ(stats_of(pool).blocks, 0);
    char *first = new_block(pool, 256, NULL);
    CHECK_EQ(new_block(pool, 40 * MIB, NULL), first + 256);
    CHECK_EQ(new_block(pool, 24 * MIB - 256, NULL), first + 256 + 40 * MIB);
    CHECK_EQ(stats_of(pool).leases, 1);
    new_block(pool, 256, NULL);
    CHECK_EQ(stats_of(pool).leased, 80 * MIB);
    CHECK_EQ(stats_of(new_pool("policy=linear,initial_size=0")).leased, 0);
}

static void *allocate_small(void *pool) {
    return new_block(pool, 256, NULL);
}

static void linear_gives_initial_size_to_any_thread(void) {
    new_block(new_pool(NULL), 1, NULL);
    gpucache_pool *pool = new_pool("policy=linear,initial_size=64MiB,grow_size=16MiB");
    ON_ANOTHER_THREAD(allocate_small, pool);
    CHECK_EQ(stats_of(pool).leased, 64 * MIB);
}

static void linear_fails_to_open_without_room(void) {
    need_capacity();
    gpucache_pool *pool;
    CHECK_FAILS(gpucache_pool_open(&pool, memory_name(), "policy=linear"), -ENOMEM,
                "(1073741824 bytes) for \"initial_size\"");
    CU_ASSERT(!pool);
    CHECK_EQ(stats_of(new_pool("policy=linear,initial_size=50%")).leased, CAPACITY / 2);
}

static void linear_grows_by_less_where_it_must(void) {
    need_capacity();
    gpucache_pool *pool = new_pool("policy=linear,initial_size=0");
    new_block(pool, WHOLE, NULL);
    CU_ASSERT(stats_of(pool).leased >= WHOLE);
}

static void linear_merges_freed_neighbours(void) {
    gpucache_pool *pool = new_pool("policy=linear,initial_size=16MiB,grow_size=16MiB");
    char *blocks[4];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = new_block(pool, 4 * MIB, NULL);
    free_block(pool, blocks[0], NULL);
    free_block(pool, blocks[2], NULL);
    free_block(pool, blocks[1], NULL);
    CHECK_EQ(new_block(pool, 12 * MIB, NULL), blocks[0]);
    CHECK_EQ(stats_of(pool).leases, 1);
}

static void check_block_size(const char *option, size_t unit) {
    char options[96];
    snprintf(options, sizeof options, "policy=linear,initial_size=8MiB,%s", option);
    gpucache_pool *pool = new_pool(options);
    char *next = NULL;
    for (size_t size = 1; size < 5 * unit; size += unit / 2) {
        void *block;
        OK(gpucache_pool_alloc(pool, &block, size, NULL));
        CU_ASSERT(!next || block == next);
        next = (char *)block + (size + unit - 1) / unit * unit;
    }
    CHECK_EQ(rounded(pool, unit), unit);
    CHECK_EQ(rounded(pool, unit + 1), 2 * unit);
}

static void linear_packs_multiples_of_block_size(void) {
    check_block_size("", 128);
    check_block_size("block_size=16", 16);
    check_block_size("block_size=48", 48);
    check_block_size("block_size=4KiB", 4 * KIB);
}

static void linear_serves_a_request_above_grow_size(void) {
    gpucache_pool *pool = new_pool("policy=linear,initial_size=4MiB,grow_size=4MiB");
    new_block(pool, WHOLE, NULL);
    CHECK_EQ(stats_of(pool).leased, 4 * MIB + WHOLE);
    pool = new_pool("policy=linear,initial_size=4MiB,grow_size=4MiB,max_alloc=4MiB");
    check_too_large(pool, 4 * MIB, "raise max_alloc");
}

static void max_alloc_holds_under_each_policy(void) {
    for (size_t i = 0; i < LENGTH(policies); i++) {
        char options[96];
        snprintf(options, sizeof options, "%s,max_alloc=3000", policies[i]);
        gpucache_pool *pool = new_pool(options);
        /* Also with a block at hand that would fit. */
        CU_ASSERT(rounded(pool, 3000) >= 3000);
        check_too_large(pool, 3000, "raise max_alloc");
    }
}

/* ---- What is kept ---- */

static void direct_keeps_nothing(void) {
    static const size_t sizes[] = {1, 1000, MIB + 1, WHOLE};
    gpucache_pool *pool = new_pool("policy=direct");
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        char *first = new_block(pool, sizes[i], NULL), *second = new_block(pool, sizes[i], NULL);
        CHECK_EQ(stats_of(pool).live, 2 * sizes[i]);
        CHECK_EQ(stats_of(pool).segments, 2);
        CHECK_EQ(stats_of(pool).leased, 2 * align_up(sizes[i], with_daemon() ? 2 * MIB : 1));
        free_block(pool, first, NULL);
        free_block(pool, second, NULL);
        CHECK_EQ(stats_of(pool).leased, 0);
    }
}

/* Frees six whole segments, and returns how many the pool keeps. */
static uint64_t kept_under(const char *options) {
    gpucache_pool *pool = new_pool(options);
    char *blocks[6];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = new_block(pool, WHOLE, NULL);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        free_block(pool, blocks[i], NULL);
    const uint64_t kept = stats_of(pool).leased / WHOLE;
    OK(gpucache_pool_close(pool));
    return kept;
}

static void max_cached_bytes_limits_idle_segments(void) {
    CHECK_EQ(kept_under("max_cached_bytes=40MiB"), 2);
    CHECK_EQ(kept_under("max_cached_bytes=39MiB"), 1);
    CHECK_EQ(kept_under("max_cached_bytes=1"), 0);
    CHECK_EQ(kept_under("max_cached_bytes=0"), 6);
    CHECK_EQ(kept_under("max_cached_bytes=40MiB,policy=exact"), 2);
    CHECK_EQ(kept_under("max_cached_bytes=40MiB,reuse_same_stream=off"), 2);
}

static void need_small_total(void) {
    need_capacity();
    gpucache_pool *pool = new_pool("daemon=off");
    if (!on_host() && stats_of(pool).capacity != CAPACITY)
        skip("only the simulator can make the device's total small");
    OK(gpucache_pool_close(pool));
}

static void the_smaller_cache_limit_wins(void) {
    need_small_total();
    CHECK_EQ(kept_under("max_cached_fraction=0.25"), 3);
    CHECK_EQ(kept_under("max_cached_fraction=0.25,max_cached_bytes=20MiB"), 1);
    CHECK_EQ(kept_under("max_cached_fraction=0.25,max_cached_bytes=100MiB"), 3);
    CHECK_EQ(kept_under("max_cached_fraction=0,max_cached_bytes=100MiB"), 5);
    CHECK_EQ(kept_under("max_cached_fraction=0,max_cached_bytes=0"), 6);
}

static void a_gpu_pool_keeps_four_fifths_by_default(void) {
    need_small_total();
    gpucache_pool *pool = new_pool(NULL);
    free_block(pool, new_block(pool, 204 * MIB, NULL), NULL);
    CHECK_EQ(stats_of(pool).idle, 204 * MIB);
    free_block(pool, new_block(pool, 206 * MIB, NULL), NULL);
    CHECK_EQ(stats_of(pool).idle, on_host() ? 206 * MIB : 0);
}

static void the_free_beyond_the_limit_is_the_one_not_kept(void) {
    gpucache_pool *pool = new_pool("policy=exact,max_cached_bytes=30MiB");
    char *early = new_block(pool, WHOLE, NULL), *late = new_block(pool, 12 * MIB, NULL);
    char *small = new_block(pool, 4 * MIB, NULL);
    free_block(pool, early, NULL);
    free_block(pool, late, NULL);
    CHECK_EQ(stats_of(pool).idle, WHOLE);
    free_block(pool, small, NULL);
    CHECK_EQ(stats_of(pool).idle, WHOLE + 4 * MIB);
    CHECK_EQ(new_block(pool, WHOLE, NULL), early);
}

enum { THREADS = 4 };
static pthread_barrier_t all_hold;

static void *hold_and_free(void *pool) {
    for (int round = 0; round < 10; round++) {
        char *first = new_block(pool, WHOLE, NULL), *second = new_block(pool, WHOLE, NULL);
        pthread_barrier_wait(&all_hold);
        free_block(pool, first, NULL);
        free_block(pool, second, NULL);
        pthread_barrier_wait(&all_hold);
        MUST(stats_of(pool).idle <= 3 * WHOLE);
        pthread_barrier_wait(&all_hold);
    }
    return NULL;
}

static void the_limit_is_for_all_threads_together(void) {
    gpucache_pool *pool = new_pool("max_cached_bytes=60MiB,wait_ms=10s");
    pthread_t threads[THREADS];
    OK(pthread_barrier_init(&all_hold, NULL, THREADS));
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(hold_and_free, pool);
    for (size_t i = 0; i < THREADS; i++)
        join_thread(threads[i]);
    CU_ASSERT(stats_of(pool).leased > 0 && stats_of(pool).leased <= 3 * WHOLE);
}

static void caching_is_switched_at_run_time(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *live = new_block(pool, WHOLE, NULL);
    rounded(pool, WHOLE);
    rounded(pool, 1);
    CHECK_EQ(stats_of(pool).idle, WHOLE + 2 * MIB);
    CHECK_EQ(gpucache_pool_set(pool, "caching=off"), 0);
    CHECK_EQ(stats_of(pool).leased, WHOLE);
    rounded(pool, 1);
    free_block(pool, live, NULL);
    CHECK_EQ(stats_of(pool).leased, 0);
    CHECK_EQ(gpucache_pool_set(pool, "caching=on"), 0);
    rounded(pool, WHOLE);
    CHECK_EQ(stats_of(pool).idle, WHOLE);

    CHECK_FAILS(gpucache_pool_set(pool, "caching=off,policy=bins"), -EINVAL, "cannot be changed");
    rounded(pool, WHOLE);
    CHECK_EQ(stats_of(pool).idle, WHOLE);
    CHECK_EQ(kept_under("caching=off"), 0);
}

/* ---- Alignment ---- */

/* Several at once, as one could be aligned by chance. */
static void check_aligned(gpucache_pool *pool, size_t asked, size_t expected) {
    static const size_t sizes[] = {1, 700, MIB - 1, 3 * MIB + 5};
    void *blocks[LENGTH(sizes)];
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        OK(gpucache_pool_alloc_ex(pool, &blocks[i], sizes[i], NULL, asked, NULL));
        CHECK_EQ((uintptr_t)blocks[i] % expected, 0);
        for (size_t j = 0; j < i; j++)
            CU_ASSERT(!overlap(blocks[i], sizes[i], blocks[j], sizes[j]));
        if (on_host())
            ((char *)blocks[i])[sizes[i] - 1] = 1;
    }
    for (size_t i = 0; i < LENGTH(sizes); i++)
        free_block(pool, blocks[i], NULL);
    CHECK_EQ(stats_of(pool).live, 0);
}

static void any_alignment_for_one_block(void) {
    for (size_t i = 0; i < LENGTH(policies); i++) {
        gpucache_pool *pool = new_pool(policies[i]);
        for (size_t alignment = 1; alignment <= 2 * MIB; alignment *= 2)
            check_aligned(pool, alignment, alignment);
        OK(gpucache_pool_close(pool));
    }
}

static void any_alignment_for_a_pool(void) {
    for (size_t i = 0; i < LENGTH(policies); i++) {
        for (size_t alignment = 512; alignment <= 2 * MIB; alignment *= 64) {
            char options[96];
            snprintf(options, sizeof options, "%s,alignment=%zu", policies[i], alignment);
            gpucache_pool *pool = new_pool(options);
            check_aligned(pool, 0, alignment);
            check_aligned(pool, 16, alignment);
            check_aligned(pool, MIB, max_u64(MIB, alignment));
            OK(gpucache_pool_close(pool));
        }
    }
}

static void bad_alignments_are_refused(void) {
    static const size_t bad[] = {3, 48, 257, 3 * MIB, 4 * MIB, SIZE_MAX / 2 + 1, SIZE_MAX};
    gpucache_pool *pool = new_pool(NULL);
    rounded(pool, 1);
    const struct gpucache_stats before = stats_of(pool);
    for (size_t i = 0; i < LENGTH(bad); i++) {
        void *block = &block;
        CHECK_FAILS(gpucache_pool_alloc_ex(pool, &block, 1, NULL, bad[i], NULL), -EINVAL,
                    "power of two");
        CU_ASSERT(!block);
    }
    CU_ASSERT(stats_are(pool, &before));
}

/* ---- Options ---- */

static void bad_options_are_refused(void) {
    static const char *const cases[][2] = {
        {"policy=buddy", "pool|bins|exact|linear|direct"},
        {"policy=bins,min_bin=9,max_bin=8", "min_bin (9) is above max_bin (8)"},
        {"policy=bins,bin_growth=1", "from 2 to 1024"},
        {"policy=bins,bin_growth=2.5", "whole number"},
        {"policy=bins,bin_growth=1024,min_bin=46,max_bin=64", "lower min_bin"},
        {"policy=linear,block_size=0", "block_size"},
        {"policy=linear,block_size=100", "multiple of 16"},
        {"policy=linear,initial_size=-1", "initial_size"},
        {"alignment=768", "power of two"},
        {"alignment=4MiB", "alignment"},
        {"max_cached_fraction=1.5", "from 0 to 1"},
        {"reuse_same_stream=maybe", "on or off"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        gpucache_pool *pool;
        CHECK_FAILS(gpucache_pool_open(&pool, memory_name(), cases[i][0]), -EINVAL, cases[i][1]);
        CU_ASSERT(!pool);
    }
}

static void options_at_their_extremes_work(void) {
    CHECK_EQ(rounded(new_pool("policy=bins,min_bin=0,max_bin=64"), 1), 256);
    CHECK_EQ(rounded(new_pool("policy=bins,min_bin=0,max_bin=0"), 1), 256);
    CHECK_EQ(rounded(new_pool("policy=bins,bin_growth=1024,min_bin=1,max_bin=64"), 1025), MIB);
    CHECK_EQ(rounded(new_pool("policy=linear,initial_size=1,grow_size=0"), 3 * MIB), 3 * MIB);
    CHECK_EQ(rounded(new_pool("policy=linear,initial_size=2MiB,block_size=2MiB"), 1), 2 * MIB);
}

static const struct test tests[] = {
    TEST(bins_are_powers_of_two_by_default),
    TEST(bins_of_growth_8),
    TEST(above_the_last_bin_a_block_can_have_its_own_size_uncached),
    TEST(bins_of_growth_3),
    TEST(a_bin_serves_only_its_own_sizes),
    TEST(small_bins_share_segments),
    TEST(exact_reuses_only_an_equal_size),
    TEST(linear_takes_initial_size_at_open),
    TEST(linear_gives_initial_size_to_any_thread),
    TEST(linear_fails_to_open_without_room),
    TEST(linear_grows_by_less_where_it_must),
    TEST(linear_merges_freed_neighbours),
    TEST(linear_packs_multiples_of_block_size),
    TEST(linear_serves_a_request_above_grow_size),
    TEST(max_alloc_holds_under_each_policy),
    TEST(direct_keeps_nothing),
    TEST(max_cached_bytes_limits_idle_segments),
    TEST(the_smaller_cache_limit_wins),
    TEST(a_gpu_pool_keeps_four_fifths_by_default),
    TEST(the_free_beyond_the_limit_is_the_one_not_kept),
    TEST(the_limit_is_for_all_threads_together),
    TEST(caching_is_switched_at_run_time),
    TEST(any_alignment_for_one_block),
    TEST(any_alignment_for_a_pool),
    TEST(bad_alignments_are_refused),
    TEST(bad_options_are_refused),
    TEST(options_at_their_extremes_work),
};
API_TESTS_MAIN("policies", tests, ON_HOST | ON_GPU)
