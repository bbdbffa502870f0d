/* Bad input gives a clear error and changes nothing. */
#include <stdlib.h>
#include <string.h>

#include "tests/api/fixture.h"

static void size_zero_and_null_do_nothing(void) {
    gpucache_pool *pool = new_pool(NULL);
    for (int round = 0; round < 2; round++) { /* before and after the first hit */
        const struct gpucache_stats before = stats_of(pool);
        void *block = &block;
        CHECK_EQ(gpucache_pool_alloc(pool, &block, 0, NULL), 0);
        CHECK_EQ(block, NULL);
        CHECK_EQ(gpucache_pool_free(pool, NULL, NULL), 0);
        CHECK_EQ(gpucache_free(NULL, NULL), 0);
        CHECK_EQ(gpucache_pool_close(NULL), 0);
        CU_ASSERT(stats_are(pool, &before));
        new_block(pool, 1, NULL);
    }
    void *block = &block;
    CHECK_EQ(gpucache_malloc(&block, 0, NULL), 0);
    CHECK_EQ(block, NULL);
    CU_ASSERT_STRING_EQUAL(gpucache_last_error(), "");
}

static void null_arguments_are_named(void) {
    gpucache_pool *pool = new_pool(NULL), *other = pool;
    new_block(pool, 1, NULL);
    const struct gpucache_stats before = stats_of(pool);
    CHECK_FAILS(gpucache_pool_alloc(pool, NULL, 1, NULL), -EINVAL, "gpucache_pool_alloc: `ptr`");
    CHECK_FAILS(gpucache_malloc(NULL, 1, NULL), -EINVAL, "gpucache_malloc: `ptr`");
    CHECK_FAILS(gpucache_pool_open(NULL, "host", NULL), -EINVAL, "`pool`");
    CHECK_FAILS(gpucache_pool_open(&other, NULL, NULL), -EINVAL, "`memory`");
    CHECK_EQ(other, NULL);
    CHECK_FAILS(gpucache_default_pool(NULL), -EINVAL, "`pool`");
    CHECK_FAILS(gpucache_pool_stats(pool, NULL), -EINVAL, "`stats`");
    CHECK_FAILS(gpucache_capture_begin(NULL, NULL), -EINVAL, "`graph`");
    CU_ASSERT(stats_are(pool, &before));
}

static void a_double_free_is_refused(void) {
    static const size_t sizes[] = {1, 3 * MIB, WHOLE};
    gpucache_pool *pool = new_pool(NULL);
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        char *block = new_block(pool, sizes[i], NULL);
        free_block(pool, block, NULL);
        const struct gpucache_stats before = stats_of(pool);
        CHECK_FAILS(gpucache_pool_free(pool, block, NULL), -EINVAL, "double free");
        CHECK_FAILS(gpucache_pool_free(pool, block, GPUCACHE_STREAM_OF_ALLOC), -EINVAL,
                    "double free");
        CHECK_FAILS(gpucache_pool_free(pool, block, GPUCACHE_STREAM_ANY), -EINVAL, "double free");
        CU_ASSERT(stats_are(pool, &before));
        char *first = new_block(pool, sizes[i], NULL), *second = new_block(pool, sizes[i], NULL);
        CU_ASSERT(!overlap(first, sizes[i], second, sizes[i]));
    }
}

static void foreign_and_interior_pointers_are_refused(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *block = new_block(pool, 4 * KIB, NULL), local;
    const struct gpucache_stats before = stats_of(pool);
    void *const foreign[] = {&local, (void *)1, (void *)UINTPTR_MAX, pool};
    for (size_t i = 0; i < LENGTH(foreign); i++) {
        CHECK_FAILS(gpucache_pool_free(pool, foreign[i], NULL), -EINVAL, "foreign");
        CHECK_FAILS(gpucache_free(foreign[i], NULL), -EINVAL, "foreign");
    }
    CHECK_FAILS(gpucache_pool_free(pool, block + 1, NULL), -EINVAL, "inside a block");
    CHECK_FAILS(gpucache_pool_free(pool, block + 256, NULL), -EINVAL, "inside a block");
    CU_ASSERT(stats_are(pool, &before));
    CHECK_EQ(gpucache_pool_free(pool, block, NULL), 0);
}

static void a_block_of_another_pool_is_refused(void) {
    gpucache_pool *owner = new_pool(NULL), *other = new_pool(NULL);
    char *block = new_block(owner, KIB, NULL);
    new_block(other, KIB, NULL);
    const struct gpucache_stats before = stats_of(owner);
    CHECK_FAILS(gpucache_pool_free(other, block, NULL), -EINVAL, "another pool");
    CHECK_FAILS(gpucache_free(block, NULL), -EINVAL, "gpucache_pool_free()");
    CU_ASSERT(stats_are(owner, &before) && stats_are(other, &before));
    CHECK_EQ(gpucache_pool_free(owner, block, NULL), 0);
}

static void sizes_that_overflow_are_refused(void) {
    static const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 254, SIZE_MAX - 2 * MIB, SIZE_MAX / 2 + 1,
                                   BYTES_MAX + 1};
    gpucache_pool *pool = new_pool(NULL);
    new_block(pool, 1, NULL);
    const struct gpucache_stats before = stats_of(pool);
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        void *block = &block;
        CHECK_FAILS(gpucache_pool_alloc(pool, &block, sizes[i], NULL), -E2BIG, "overflowed. ");
        CHECK_EQ(block, NULL);
    }
    CU_ASSERT(stats_are(pool, &before));
}

static void out_of_memory_names_the_request(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(NULL);
    new_block(pool, WHOLE, NULL);
    const struct gpucache_stats before = stats_of(pool);
    void *block = &block;
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, CAPACITY, NULL), -ENOMEM, "268435456 bytes");
    CHECK_HAS(gpucache_last_error(), memory_name());
    CHECK_EQ(block, NULL);
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, BYTES_MAX, NULL), -ENOMEM, "out of memory");
    CU_ASSERT(stats_are(pool, &before));
    CHECK_EQ(gpucache_pool_alloc(pool, &block, CAPACITY - WHOLE, NULL), 0);
}

static void bad_options_are_named(void) {
    static const struct {
        const char *options, *words;
    } cases[] = {
        {"colour=blue", "colour"},
        {"wait_ms", "wait_ms"},
        {"wait_ms=", "wait_ms"},
        {"wait_ms=-1", "wait_ms"},
        {"daemon=perhaps", "daemon"},
        {"split_ratio=0.5", "split_ratio"},
        {"wait_ms=1,max_fenced_bytes=99999999999999999999T", "max_fenced_bytes"},
        {"capacity=1GiB", "capacity"}, /* the daemon's */
    };
    gpucache_pool *pool = new_pool("");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        CHECK_FAILS(gpucache_pool_open(&pool, memory_name(), cases[i].options), -EINVAL,
                    cases[i].words);
        CHECK_EQ(pool, NULL);
    }
    setenv("GPUCACHE_OPTIONS", "colour=blue", 1);
    CHECK_FAILS(gpucache_pool_open(&pool, memory_name(), NULL), -EINVAL, "GPUCACHE_OPTIONS");
}

static void options_override_the_environment(void) {
    gpucache_pool *usual = new_pool(NULL), *local = new_pool("daemon=off");
    new_block(usual, WHOLE, NULL);
    new_block(local, WHOLE, NULL);
    CHECK_EQ(stats_of(usual).local, with_daemon() ? 0 : WHOLE);
    CHECK_EQ(stats_of(local).local, WHOLE);
    gpucache_pool *pool;
    if (!with_daemon())
        CHECK_FAILS(gpucache_pool_open(&pool, memory_name(), "daemon=require"), -ENODEV,
                    getenv("GPUCACHE_SOCKET"));
}

static void bad_memories_are_refused(void) {
    static const char *const names[] = {
        "", "tape", "host:0", "cuda:", "cuda:-1", "cuda:0x", "cuda:64", "cuda:4294967296"};
    for (size_t i = 0; i < LENGTH(names); i++) {
        gpucache_pool *pool = (gpucache_pool *)&pool;
        CHECK_FAILS(gpucache_pool_open(&pool, names[i], NULL), -ENODEV, "gpucache_pool_open: ");
        CHECK_EQ(pool, NULL);
    }
}

static void a_pool_that_is_not_open_is_refused(void) {
    gpucache_pool *closed = new_pool(NULL);
    char *block = new_block(closed, KIB, NULL);
    CHECK_EQ(gpucache_pool_close(closed), 0);
    gpucache_pool *const pools[] = {closed, NULL, (gpucache_pool *)8};
    for (size_t i = 0; i < LENGTH(pools); i++) {
        struct gpucache_stats stats = {.size = sizeof stats};
        void *other = &other;
        CHECK_FAILS(gpucache_pool_alloc(pools[i], &other, KIB, NULL), -EINVAL, "not an open pool");
        CHECK_EQ(other, NULL);
        CHECK_FAILS(gpucache_pool_free(pools[i], block, NULL), -EINVAL, "not an open pool");
        CHECK_FAILS(gpucache_pool_free(pools[i], block, GPUCACHE_STREAM_OF_ALLOC), -EINVAL,
                    "not an open pool");
        CHECK_FAILS(gpucache_pool_trim(pools[i]), -EINVAL, "not an open pool");
        CHECK_FAILS(gpucache_pool_stats(pools[i], &stats), -EINVAL, "not an open pool");
        CHECK_EQ(gpucache_pool_close(pools[i]), pools[i] ? -EINVAL : 0);
    }
}

static void stats_follow_the_callers_size(void) {
    gpucache_pool *pool = new_pool(NULL);
    new_block(pool, 1000, NULL);
    struct {
        struct gpucache_stats known;
        uint64_t later, beyond;
    } grown = {.known.size = sizeof grown.known + sizeof grown.later, .later = 7, .beyond = 7};
    CHECK_EQ(gpucache_pool_stats(pool, &grown.known), 0);
    CHECK_EQ(grown.known.blocks, 1);
    CHECK_EQ(grown.later, 0);
    CHECK_EQ(grown.beyond, 7);

    struct gpucache_stats old = {.size = offsetof(struct gpucache_stats, leased), .leased = 7};
    CHECK_EQ(gpucache_pool_stats(pool, &old), 0);
    CHECK_EQ(old.size, offsetof(struct gpucache_stats, leased));
    CHECK_EQ(old.live, 1024);
    CHECK_EQ(old.leased, 7);

    static const size_t bad_sizes[] = {0, sizeof(void *), SIZE_MAX};
    for (size_t i = 0; i < LENGTH(bad_sizes); i++) {
        struct gpucache_stats stats = {.size = bad_sizes[i], .requested = 7};
        CHECK_FAILS(gpucache_pool_stats(pool, &stats), -EINVAL, "stats->size");
        CHECK_EQ(stats.requested, 7);
    }
}

static void *fail_differently(void *pool) {
    MUST(strcmp(gpucache_last_error(), "") == 0);
    MUST(gpucache_pool_stats(pool, NULL) == -EINVAL && strstr(gpucache_last_error(), "`stats`"));
    return NULL;
}

static void the_last_error_is_per_thread_and_outlives_successes(void) {
    gpucache_pool *pool = new_pool(NULL);
    CHECK_EQ(gpucache_pool_alloc(pool, NULL, 1, NULL), -EINVAL);
    const char *text = gpucache_last_error();
    ON_ANOTHER_THREAD(fail_differently, pool);
    free_block(pool, new_block(pool, 1, NULL), NULL);
    CHECK_HAS(text, "`ptr`");
    CHECK_HAS(gpucache_last_error(), "`ptr`");
}

/* Host memory ignores streams, whatever came before. */
static void of_alloc_names_no_stream_to_allocate_on(void) {
    gpucache_pool *pool = new_pool(NULL);
    for (int round = 0; round < 2; round++) {
        void *block;
        CHECK_EQ(gpucache_pool_alloc(pool, &block, 1, GPUCACHE_STREAM_OF_ALLOC),
                 on_host() ? 0 : -EINVAL);
        char *first = new_block(pool, 1, NULL);
        free_block(pool, new_block(pool, 1, GPUCACHE_STREAM_ANY), GPUCACHE_STREAM_OF_ALLOC);
        free_block(pool, first, GPUCACHE_STREAM_OF_ALLOC);
    }
}

static void the_version_is_the_projects(void) {
    CU_ASSERT_STRING_EQUAL(gpucache_version(), GPUCACHE_BUILD_VERSION);
}

static const struct test tests[] = {
    TEST(size_zero_and_null_do_nothing),
    TEST(null_arguments_are_named),
    TEST(a_double_free_is_refused),
    TEST(foreign_and_interior_pointers_are_refused),
    TEST(a_block_of_another_pool_is_refused),
    TEST(sizes_that_overflow_are_refused),
    TEST(out_of_memory_names_the_request),
    TEST(bad_options_are_named),
    TEST(options_override_the_environment),
    TEST(bad_memories_are_refused),
    TEST(a_pool_that_is_not_open_is_refused),
    TEST(stats_follow_the_callers_size),
    TEST(the_last_error_is_per_thread_and_outlives_successes),
    TEST(of_alloc_names_no_stream_to_allocate_on),
    TEST(the_version_is_the_projects),
};
API_TESTS_MAIN("contract", tests, ON_HOST | ON_GPU)
