/* The numbers: of a pool, of a memory, and as a callback gets them. */
#include <string.h>

#include "tests/api/output.h"
#if WITH_CUDA
#include "tests/api/device.h"
#endif

static struct gpucache_stats stats_of_memory(const char *memory) {
    struct gpucache_stats stats = {.size = sizeof stats};
    OK(gpucache_memory_stats(memory, &stats));
    return stats;
}

static void free_live_and_requested_bytes_add_up(void) {
    gpucache_pool *pool = new_pool("policy=bins");
    char *first = new_block(pool, 3 * MIB, NULL);
    new_block(pool, 5 * MIB + 1, NULL);
    free_block(pool, first, NULL);
    const struct gpucache_stats stats = stats_of(pool);
    CHECK_EQ(stats.requested, 5 * MIB + 1);
    CHECK_EQ(stats.live, 8 * MIB);
    CHECK_EQ(stats.free, 4 * MIB);
    CHECK_EQ(stats.leased, 12 * MIB);
    CHECK_EQ(stats.blocks, 1);
    CHECK_EQ(stats.segments, 2);
    CHECK_EQ(stats.allocations, 2);
    CHECK_EQ(stats.frees, 1);
}

static void the_high_water_mark_keeps_its_efficiency(void) {
    gpucache_pool *pool = new_pool("policy=linear,initial_size=16MiB,grow_size=16MiB");
    CU_ASSERT(stats_of(pool).efficiency == 0);
    char *small = labelled_block(pool, 4 * MIB, NULL);
    free_block(pool, labelled_block(pool, 8 * MIB - 1, NULL), NULL);
    struct gpucache_stats stats = stats_of(pool);
    CHECK_EQ(stats.peak_live, 12 * MIB);
    CHECK_EQ(stats.peak_requested, 12 * MIB - 1);
    CU_ASSERT(stats.efficiency == 0.25);
    CU_ASSERT(stats.efficiency_at_peak == 0.75);

    free_block(pool, small, NULL);
    OK(gpucache_pool_trim(pool));
    stats = stats_of(pool);
    CHECK_EQ(stats.peak_leased, 16 * MIB);
    CU_ASSERT(stats.efficiency == 1);
    CU_ASSERT(stats.efficiency_at_peak == 0.75);
}

static void capacity_is_the_memorys(void) {
    need_capacity();
    CHECK_EQ(stats_of(new_pool(NULL)).capacity, CAPACITY);
    CHECK_EQ(stats_of_memory(memory_name()).capacity, CAPACITY);
}

static void a_memory_adds_up_its_pools_closed_ones_too(void) {
    CHECK_EQ(stats_of_memory(memory_name()).allocations, 0);
    gpucache_pool *first = new_pool("timing=on"), *second = new_pool(NULL);
    char *block = new_block(first, WHOLE, NULL);
    new_block(second, WHOLE - 1, NULL);
    CHECK_EQ(stats_of_memory(memory_name()).requested, 2 * WHOLE - 1);
    free_block(first, block, NULL);
    const struct gpucache_stats timed = stats_of(first);
    OK(gpucache_pool_close(first));

    const struct gpucache_stats stats = stats_of_memory(memory_name());
    CHECK_EQ(stats.live, WHOLE);
    CHECK_EQ(stats.leased, WHOLE);
    CHECK_EQ(stats.peak_live, 2 * WHOLE);
    CHECK_EQ(stats.peak_leased, 2 * WHOLE);
    CHECK_EQ(stats.allocations, 2);
    CHECK_EQ(stats.frees, 1);
    CHECK_EQ(stats.leases, 2);
    CHECK_EQ(stats.allocate_ns, timed.allocate_ns);
    CHECK_EQ(stats.free_ns, timed.free_ns);
}

static void each_kind_has_its_own_books(void) {
    if (on_host())
        skip("it needs a GPU");
    static const char *const kinds[] = {"host", "pinned", "managed:0", "cuda:0"};
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        gpucache_pool *pool;
        OK(gpucache_pool_open(&pool, kinds[i], NULL));
        new_block(pool, 1000 + i, NULL);
    }
    for (size_t i = 0; i < LENGTH(kinds); i++)
        CHECK_EQ(stats_of_memory(kinds[i]).peak_requested, 1000 + i);
    void *block;
    OK(gpucache_malloc(&block, 1, NULL));
    CHECK_EQ(stats_of_memory("cuda").requested, 1004);
}

static void time_is_counted_only_while_timing_is_on(void) {
    gpucache_pool *pool = new_pool(NULL);
    free_block(pool, new_block(pool, KIB, NULL), NULL);
    CHECK_EQ(stats_of(pool).allocate_ns + stats_of(pool).free_ns, 0);

    OK(gpucache_pool_set(pool, "timing=on"));
    for (int i = 0; i < 100; i++)
        free_block(pool, new_block(pool, KIB, NULL), NULL);
    const struct gpucache_stats timed = stats_of(pool);
    CU_ASSERT(timed.allocate_ns > 0 && timed.free_ns > 0);

    OK(gpucache_pool_set(pool, "timing=off"));
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    CHECK_EQ(stats_of(pool).allocate_ns, timed.allocate_ns);
    CHECK_EQ(stats_of(pool).free_ns, timed.free_ns);
}

static void peaks_of_a_pool_and_of_its_memory_reset_apart(void) {
    gpucache_pool *pool = new_pool(NULL);
    new_block(pool, KIB, NULL);
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    OK(gpucache_pool_trim(pool));
    OK(gpucache_pool_reset_peaks(pool));
    CHECK_EQ(stats_of(pool).peak_live, KIB);
    CHECK_EQ(stats_of(pool).peak_leased, 2 * MIB);
    CHECK_EQ(stats_of_memory(memory_name()).peak_live, WHOLE + KIB);

    free_block(pool, new_block(pool, 2 * KIB, NULL), NULL);
    OK(gpucache_memory_reset_peaks(memory_name()));
    free_block(pool, new_block(pool, KIB, NULL), NULL);
    CHECK_EQ(stats_of(pool).peak_live, 3 * KIB);
    CHECK_EQ(stats_of_memory(memory_name()).peak_live, 2 * KIB);
}

/* The pools stay below their own peaks, and only one of the memory's is passed at a time. */
static void a_memorys_peak_is_seen_when_no_pool_passes_its_own(void) {
    gpucache_pool *pools[] = {new_pool(NULL), new_pool(NULL)};
    char *blocks[16];
    for (size_t p = 0; p < LENGTH(pools); p++) {
        free_block(pools[p], new_block(pools[p], 1000, NULL), NULL);
        for (size_t i = 0; i < LENGTH(blocks); i++)
            blocks[i] = new_block(pools[p], 1, NULL);
        for (size_t i = 0; i < LENGTH(blocks); i++)
            free_block(pools[p], blocks[i], NULL);
    }
    CHECK_EQ(stats_of_memory(memory_name()).peak_requested, 1000);
    blocks[0] = new_block(pools[0], 600, NULL);
    free_block(pools[1], new_block(pools[1], 600, NULL), NULL);
    free_block(pools[0], blocks[0], NULL);
    CHECK_EQ(stats_of_memory(memory_name()).peak_requested, 1200);

    for (size_t i = 0; i < LENGTH(blocks); i++)
        new_block(pools[0], 1, NULL);
    free_block(pools[1], new_block(pools[1], 1, NULL), NULL);
    CHECK_EQ(stats_of_memory(memory_name()).peak_live, 17 * 256);
}

/* ---- Against a model. Asking for statistics takes a census, so it asks only now and then. ---- */

enum { POOLS = 4, SLOTS = 24, STREAMS = 3, MEMORY = POOLS };

static struct {
    uint64_t random;
    gpucache_pool *pools[POOLS];
    gpucache_stream streams[STREAMS];
    struct slot {
        void *block;
        uint64_t requested, size;
        gpucache_stream stream;
    } slots[POOLS][SLOTS];
    struct gpucache_stats books[POOLS + 1];
} model;

static const char *const model_options[POOLS] = {"policy=pool", "policy=bins",
                                                 "policy=linear,initial_size=0,grow_size=4MiB",
                                                 "policy=exact,poison=on"};

static uint64_t rounded_in(unsigned pool, uint64_t size) {
    uint64_t bin = 256;
    while (bin < size)
        bin *= 2;
    return pool == 1 ? bin : align_up(size, pool == 2 ? 128 : 256);
}

static void book(struct gpucache_stats *books, const struct slot *slot) {
    const uint64_t sign = slot->block ? 1 : UINT64_MAX;
    books->live += sign * slot->size;
    books->requested += sign * slot->requested;
    books->blocks += sign;
    *(slot->block ? &books->allocations : &books->frees) += 1;
    books->peak_live = max_u64(books->peak_live, books->live);
    books->peak_requested = max_u64(books->peak_requested, books->requested);
}

static void *take_steps(void *unused) {
    for (int step = 0; step < 60; step++) {
        const unsigned pool = (unsigned)test_random(&model.random, POOLS);
        struct slot *slot = &model.slots[pool][test_random(&model.random, SLOTS)];
        if (slot->block) {
            free_block(model.pools[pool], slot->block, slot->stream);
            slot->block = NULL;
        } else {
            slot->requested = 1 + test_random(&model.random, 64U << test_random(&model.random, 8));
            slot->size = rounded_in(pool, slot->requested);
            slot->stream = model.streams[test_random(&model.random, STREAMS)];
            OK(gpucache_pool_alloc(model.pools[pool], &slot->block, slot->requested, slot->stream));
        }
        book(&model.books[pool], slot);
        book(&model.books[MEMORY], slot);
    }
    return unused;
}

static void compare_books(unsigned which) {
    struct gpucache_stats *books = &model.books[which];
    const struct gpucache_stats stats =
        which == MEMORY ? stats_of_memory(memory_name()) : stats_of(model.pools[which]);
    OK(stats.live - books->live);
    OK(stats.requested - books->requested);
    OK(stats.blocks - books->blocks);
    OK(stats.allocations - books->allocations);
    OK(stats.frees - books->frees);
    OK(stats.peak_live - books->peak_live);
    OK(stats.peak_requested - books->peak_requested);
    CHECK_EQ(stats.free, stats.leased - books->live);
    CU_ASSERT(!stats.leased || stats.efficiency == (double)books->live / (double)stats.leased);
    CU_ASSERT(stats.efficiency_at_peak * (double)stats.peak_leased >= (double)books->peak_live - 1);
    if (test_random(&model.random, 2))
        return;
    OK(which == MEMORY ? gpucache_memory_reset_peaks(memory_name())
                       : gpucache_pool_reset_peaks(model.pools[which]));
    books->peak_live = books->live;
    books->peak_requested = books->requested;
}

static void the_books_match_a_model(void) {
    model.random = test_seed();
    for (unsigned i = 0; i < POOLS; i++)
        model.pools[i] = new_pool(model_options[i]);
#if WITH_CUDA
    for (unsigned i = 1; i < STREAMS && !on_host(); i++)
        model.streams[i] = new_attached_stream();
#endif
    for (unsigned round = 0; round < (on_host() ? 150 : 40) * test_scale(); round++) {
        if (test_random(&model.random, 3))
            take_steps(NULL);
        else
            ON_ANOTHER_THREAD(take_steps, NULL);
        compare_books((unsigned)test_random(&model.random, POOLS + 1));
    }
}

/* ---- The callback ---- */

struct heard {
    gpucache_pool *pool;
    unsigned count;
    struct gpucache_usage last;
    char label[512];
    pthread_t thread;
};

static void listen_to(const struct gpucache_usage *usage, void *context) {
    struct heard *heard = context;
    heard->count++;
    heard->last = *usage;
    heard->thread = pthread_self();
    snprintf(heard->label, sizeof heard->label, "%s", usage->block.label);
    /* No lock is held, so it may call the library. */
    MUST(stats_of(heard->pool).live == usage->live);
}

static void a_callback_hears_of_each_call(void) {
    struct heard heard = {.pool = new_pool("max_alloc=1MiB")};
    free_block(heard.pool, new_block(heard.pool, KIB, NULL), NULL);
    OK(gpucache_pool_set_callback(heard.pool, listen_to, &heard));
    char *plain = new_block(heard.pool, KIB, NULL), *block = labelled_block(heard.pool, 100, "rho");
    CHECK_EQ(heard.count, 2);
    CHECK_EQ(heard.last.size, sizeof heard.last);
    CHECK_EQ(heard.last.action, GPUCACHE_ALLOCATED);
    CU_ASSERT_STRING_EQUAL(heard.last.memory, memory_name());
    CHECK_EQ(heard.last.block.ptr, block);
    CHECK_EQ(heard.last.block.bytes, 100);
    CHECK_EQ(heard.last.requested, KIB + 100);
    CHECK_EQ(heard.last.live, KIB + 256);
    CHECK_EQ(heard.last.leased, 2 * MIB);
    CU_ASSERT(pthread_equal(heard.thread, pthread_self()));

    free_block(heard.pool, block, NULL);
    CHECK_EQ(heard.last.action, GPUCACHE_FREED);
    CHECK_EQ(heard.last.requested, KIB);
    CU_ASSERT_STRING_EQUAL(heard.label, "rho");
    CHECK_EQ(gpucache_pool_free(heard.pool, block, NULL), -EINVAL);
    CHECK_EQ(heard.count, 3);

    void *none;
    CHECK_FAILS(gpucache_pool_alloc(heard.pool, &none, WHOLE, NULL), -E2BIG, "max_alloc");
    CHECK_EQ(heard.last.action, GPUCACHE_FAILED);
    CHECK_EQ(heard.last.block.bytes, WHOLE);

    OK(gpucache_pool_set_callback(heard.pool, NULL, NULL));
    free_block(heard.pool, plain, NULL);
    CHECK_EQ(heard.count, 4);
}

/* A profiler pairs the two calls by their label. */
static void a_callback_gets_one_label_at_both_ends(void) {
    struct heard heard = {.pool = new_pool(NULL)};
    char label[400] = "";
    memset(label, 'x', sizeof label - 1);
    OK(gpucache_pool_set_callback(heard.pool, listen_to, &heard));
    char *block = labelled_block(heard.pool, 1, label);
    CHECK_EQ(strlen(heard.label), 255);
    free_block(heard.pool, block, NULL);
    CHECK_EQ(strlen(heard.label), 255);
}

static void count_call(const struct gpucache_usage *usage, void *context) {
    (void)usage;
    ++*(_Atomic unsigned *)context;
}

static void *churn(void *pool) {
    for (size_t i = 0; i < 1000; i++)
        free_block(pool, labelled_block(pool, 1 + i, i % 2 ? "churn" : NULL), NULL);
    return NULL;
}

static void watching_is_switched_while_threads_run(void) {
    static _Atomic unsigned calls;
    gpucache_pool *pool = new_pool(NULL);
    const pthread_t threads[] = {start_thread(churn, pool), start_thread(churn, pool)};
    FILE *out = capture_file();
    for (int i = 0; i < 50; i++) {
        OK(gpucache_pool_set_callback(pool, i % 2 ? count_call : NULL, &calls));
        OK(gpucache_pool_set(pool, i % 3 ? "timing=on" : "timing=off"));
        OK(gpucache_pool_reset_peaks(pool));
        OK(gpucache_pool_print_stats(
            pool, out,
            &(struct gpucache_print){.size = sizeof(struct gpucache_print), .verbosity = 3}));
    }
    for (size_t i = 0; i < LENGTH(threads); i++)
        join_thread(threads[i]);
    OK(fclose(out));
    CHECK_EQ(stats_of(pool).frees, 2000);
    const unsigned before = calls;
    ON_ANOTHER_THREAD(churn, pool);
    CHECK_EQ(calls - before, 2000);
}

/* ---- Bad arguments ---- */

static void ignore_block(const struct gpucache_block *block, void *context) {
    (void)block, (void)context;
}

static void each_call_refuses_what_is_no_pool(void) {
    struct gpucache_stats stats = {.size = sizeof stats};
    gpucache_pool *pools[] = {NULL, new_pool("guard=on"), (gpucache_pool *)&stats};
    OK(gpucache_pool_close(pools[1]));
    for (size_t i = 0; i < LENGTH(pools); i++) {
        gpucache_pool *pool = pools[i];
        void *block;
        CHECK_FAILS(gpucache_pool_alloc_ex(pool, &block, 1, NULL, 0, "a"), -EINVAL, "pool");
        CHECK_FAILS(gpucache_pool_set(pool, "debug=on"), -EINVAL, "not an open pool");
        CHECK_FAILS(gpucache_pool_verify(pool), -EINVAL, "not an open pool");
        CHECK_FAILS(gpucache_pool_stats(pool, &stats), -EINVAL, "not an open pool");
        CHECK_FAILS(gpucache_pool_reset_peaks(pool), -EINVAL, "not an open pool");
        CHECK_FAILS(gpucache_pool_blocks(pool, ignore_block, NULL), -EINVAL, "not an open pool");
        CHECK_FAILS(gpucache_pool_print_stats(pool, NULL, NULL), -EINVAL, "not an open pool");
        CHECK_FAILS(gpucache_pool_print_blocks(pool, NULL), -EINVAL, "not an open pool");
        CHECK_FAILS(gpucache_pool_print_settings(pool, NULL), -EINVAL, "not an open pool");
        CHECK_FAILS(gpucache_pool_set_callback(pool, NULL, NULL), -EINVAL, "not an open pool");
    }
}

static void other_bad_arguments_are_named(void) {
    gpucache_pool *pool = new_pool(NULL);
    struct gpucache_stats stats = {.size = sizeof stats};
    CHECK_FAILS(gpucache_memory_stats(NULL, &stats), -EINVAL, "`memory`");
    CHECK_FAILS(gpucache_memory_stats("host", NULL), -EINVAL, "`stats`");
    CHECK_FAILS(gpucache_memory_stats("host", &(struct gpucache_stats){0}), -EINVAL, "size");
    CHECK_FAILS(gpucache_memory_reset_peaks(NULL), -EINVAL, "`memory`");
    CU_ASSERT(gpucache_memory_stats("disk", &stats) < 0);
    CHECK_HAS(gpucache_last_error(), "disk");
    CU_ASSERT(gpucache_memory_reset_peaks("cuda:7") < 0);
    CHECK_FAILS(gpucache_pool_blocks(pool, NULL, NULL), -EINVAL, "`visit`");
    CHECK_FAILS(gpucache_pool_print_stats(pool, NULL, &(struct gpucache_print){0}), -EINVAL,
                "size");
    CHECK_FAILS(gpucache_pool_verify(pool), -EINVAL, "guard=on");
    CHECK_FAILS(gpucache_pool_set(pool, NULL), -EINVAL, "`options`");
    CHECK_FAILS(gpucache_pool_set(pool, "timing=on,debug=loud"), -EINVAL, "on or off");
    CHECK_FAILS(gpucache_pool_set(pool, "timing=on,guard=on"), -EINVAL, "cannot be changed");
    new_block(pool, 1, NULL);
    CHECK_EQ(stats_of(pool).allocate_ns, 0);
}

static const struct test tests[] = {
    TEST(free_live_and_requested_bytes_add_up),
    TEST(the_high_water_mark_keeps_its_efficiency),
    TEST(capacity_is_the_memorys),
    TEST(a_memory_adds_up_its_pools_closed_ones_too),
    TEST(each_kind_has_its_own_books),
    TEST(time_is_counted_only_while_timing_is_on),
    TEST(peaks_of_a_pool_and_of_its_memory_reset_apart),
    TEST(a_memorys_peak_is_seen_when_no_pool_passes_its_own),
    TEST(the_books_match_a_model),
    TEST(a_callback_hears_of_each_call),
    TEST(a_callback_gets_one_label_at_both_ends),
    TEST(watching_is_switched_while_threads_run),
    TEST(each_call_refuses_what_is_no_pool),
    TEST(other_bad_arguments_are_named),
};

API_TESTS_MAIN("stats", tests, ON_HOST | ON_GPU)
