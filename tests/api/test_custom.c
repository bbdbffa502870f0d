/* Pools over the caller's own functions. */
#include <stdlib.h>
#include <string.h>

#include "tests/api/output.h"
#if WITH_CUDA
#include "tests/api/device.h"
#endif

enum { SEGMENTS_MAX = 4096, SLOTS = 24 };

/* The caller's allocator. It fails the test on any free or zero that is not of a live segment. */
static struct backing {
    pthread_mutex_t lock;
    size_t skew, limit; /* its addresses are this far from aligned, and it gives out this much */
    size_t bytes, allocated, freed, zeroed;
    struct range {
        char *start;
        size_t size;
    } segments[SEGMENTS_MAX];
} backing = {.lock = PTHREAD_MUTEX_INITIALIZER, .limit = CAPACITY};

static void *raw_allocate(size_t bytes) {
    void *ptr = NULL;
#if WITH_CUDA
    if (!on_host())
        return cudaMalloc(&ptr, bytes) == cudaSuccess ? ptr : NULL;
#endif
    return posix_memalign(&ptr, 256, bytes) == 0 ? ptr : NULL;
}

static void raw_free(void *ptr) {
#if WITH_CUDA
    if (!on_host()) {
        OK(cudaFree(ptr));
        return;
    }
#endif
    free(ptr);
}

static void *allocate(size_t bytes, void *context) {
    MUST(context == &backing);
    pthread_mutex_lock(&backing.lock);
    char *ptr = backing.bytes + bytes <= backing.limit ? raw_allocate(bytes + backing.skew) : NULL;
    if (ptr) {
        ptr += backing.skew;
        MUST(backing.allocated < SEGMENTS_MAX);
        backing.segments[backing.allocated++] = (struct range){ptr, bytes};
        backing.bytes += bytes;
    }
    pthread_mutex_unlock(&backing.lock);
    return ptr;
}

static struct range *segment_holding(const char *ptr, size_t bytes) {
    for (struct range *range = backing.segments;; range++) {
        MUST(range < backing.segments + backing.allocated);
        if (range->start && ptr >= range->start && ptr + bytes <= range->start + range->size)
            return range;
    }
}

static void release(void *ptr, size_t bytes, void *context) {
    MUST(context == &backing);
    pthread_mutex_lock(&backing.lock);
    struct range *range = segment_holding(ptr, bytes);
    MUST(range->size == bytes);
    range->start = NULL;
    backing.freed++;
    backing.bytes -= bytes;
    raw_free((char *)ptr - backing.skew);
    pthread_mutex_unlock(&backing.lock);
}

static void zero(void *ptr, size_t bytes, void *context) {
    MUST(context == &backing);
    pthread_mutex_lock(&backing.lock);
    MUST(segment_holding(ptr, bytes)->size == bytes);
    backing.zeroed++;
    pthread_mutex_unlock(&backing.lock);
}

static struct gpucache_source new_source(void) {
    return (struct gpucache_source){.size = sizeof(struct gpucache_source),
                                    .name = "Gator",
                                    .memory = on_host() ? NULL : "cuda:0",
                                    .context = &backing,
                                    .allocate = allocate,
                                    .free = release,
                                    .zero = zero,
                                    .out_of_memory_advice = "Use more nodes",
                                    .too_large_advice = "Split the array"};
}

static gpucache_pool *new_custom_pool(const char *options) {
    const struct gpucache_source source = new_source();
    gpucache_pool *pool;
    OK(gpucache_pool_open_custom(&pool, &source, options));
    return pool;
}

static void close_and_check(gpucache_pool *pool) {
    OK(gpucache_pool_close(pool));
    pthread_mutex_lock(&backing.lock);
    CU_ASSERT(backing.allocated > 0);
    CHECK_EQ(backing.freed, backing.allocated);
    CHECK_EQ(backing.zeroed, backing.allocated);
    backing.allocated = backing.freed = backing.zeroed = 0;
    pthread_mutex_unlock(&backing.lock);
}

static const char *const policies[] = {"policy=pool", "policy=bins", "policy=exact",
                                       "policy=linear,initial_size=4MiB,grow_size=4MiB",
                                       "policy=direct"};
static const size_t skews[] = {0, 1, 16, 255};

static void churn(gpucache_pool *pool, uint64_t *random, size_t alignment) {
    struct range slots[SLOTS] = {{0}};
    for (int step = 0; step < 200; step++) {
        struct range *slot = &slots[test_random(random, SLOTS)];
        free_block(pool, slot->start, NULL);
        *slot = (struct range){0};
        const size_t size = 1 + test_random(random, 16U << test_random(random, 19));
        char *block = labelled_block(pool, size, step % 4 ? NULL : "some");
        MUST((uintptr_t)block % alignment == 0);
        pthread_mutex_lock(&backing.lock);
        segment_holding(block, size);
        pthread_mutex_unlock(&backing.lock);
        for (size_t i = 0; i < SLOTS; i++)
            MUST(!overlap(block, size, slots[i].start, slots[i].size));
        *slot = (struct range){block, size};
    }
}

/* Blocks are still live at each close. */
static void each_policy_stays_inside_segments_and_frees_each_once(void) {
    uint64_t random = test_seed();
    for (size_t policy = 0; policy < LENGTH(policies); policy++) {
        for (size_t i = 0; i < LENGTH(skews); i++) {
            backing.skew = skews[i];
            gpucache_pool *pool = new_custom_pool(text_of("%s,leak_report=off", policies[policy]));
            churn(pool, &random, strstr(policies[policy], "linear") ? 128 : 256);
            close_and_check(pool);
        }
    }
}

static void segments_are_reused_however_they_are_aligned(void) {
    static const size_t sizes[] = {1, MIB - 256, MIB, 3 * MIB + 1, 4 * MIB, WHOLE, 40 * MIB};
    for (size_t policy = 0; policy < LENGTH(policies) - 1; policy++) {
        for (size_t i = 0; i < LENGTH(skews) * LENGTH(sizes); i++) {
            backing.skew = skews[i % LENGTH(skews)];
            const size_t size = sizes[i / LENGTH(skews)];
            gpucache_pool *pool = new_custom_pool(policies[policy]);
            free_block(pool, labelled_block(pool, size, NULL), NULL);
            const struct gpucache_stats first = stats_of(pool);
            for (int again = 0; again < 3; again++)
                free_block(pool, labelled_block(pool, size, again % 2 ? "slow" : NULL), NULL);
            CHECK_EQ(stats_of(pool).leases, first.leases);
            OK(gpucache_pool_trim(pool));
            CHECK_EQ(stats_of(pool).leased, 0);
            close_and_check(pool);
        }
    }
}

static void failures_give_the_name_and_the_advice(void) {
    backing.limit = WHOLE;
    gpucache_pool *pool = new_custom_pool("max_alloc=64MiB");
    void *block;
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, 2 * WHOLE, NULL), -ENOMEM, "Use more nodes");
    CHECK_HAS(gpucache_last_error(), "out of memory on Gator");
    CHECK_LACKS(gpucache_last_error(), "Split");
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, 65 * MIB, NULL), -E2BIG, "Split the array");
    CHECK_LACKS(gpucache_last_error(), "nodes");
    free_block(pool, new_block(pool, 4 * MIB, NULL), NULL);
    close_and_check(pool);

    const struct gpucache_source source = new_source();
    CHECK_FAILS(gpucache_pool_open_custom(&pool, &source, "policy=linear"), -ENOMEM, "more nodes");
    CU_ASSERT_PTR_NULL(pool);
}

static void idle_segments_are_freed_to_make_room(void) {
    backing.limit = 2 * WHOLE + MIB;
    gpucache_pool *pool = new_custom_pool("policy=exact");
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    free_block(pool, new_block(pool, 2 * WHOLE, NULL), NULL);
    CHECK_EQ(stats_of(pool).segments, 1);
    close_and_check(pool);
}

static void the_texts_are_copied_and_stay_text(void) {
    char text[] = "%n\n";
    struct gpucache_source source = new_source();
    source.name = source.out_of_memory_advice = text;
    source.zero = NULL;
    gpucache_pool *pool;
    void *block;
    OK(gpucache_pool_open_custom(&pool, &source, NULL));
    memset(&source, 0, sizeof source);
    text[0] = '-';
    CHECK_EQ(gpucache_pool_alloc(pool, &block, 2 * CAPACITY, NULL), -ENOMEM);
    CHECK_EQ(count_in(gpucache_last_error(), "%n\\x0a"), 3);
    labelled_block(pool, 1, "left");
    capture_stderr();
    OK(gpucache_pool_close(pool));
    CHECK_HAS(captured_stderr(), "%n\\x0a: leak");
}

static void it_is_not_counted_with_the_memory(void) {
    gpucache_pool *pool = new_custom_pool(NULL);
    free_block(pool, new_block(pool, KIB, NULL), NULL);
    CHECK_EQ(stats_of(pool).peak_live, KIB);
    CHECK_EQ(stats_of(pool).local, stats_of(pool).leased);
    close_and_check(pool);
    struct gpucache_stats stats = {.size = sizeof stats};
    OK(gpucache_memory_stats(memory_name(), &stats));
    CHECK_EQ(stats.allocations + stats.peak_leased, 0);
}

static void a_bad_source_is_refused(void) {
    gpucache_pool *pool;
    struct gpucache_source source = new_source();
    CHECK_FAILS(gpucache_pool_open_custom(NULL, &source, NULL), -EINVAL, "`pool`");
    CHECK_FAILS(gpucache_pool_open_custom(&pool, NULL, NULL), -EINVAL, "`source`");
    CHECK_FAILS(gpucache_pool_open_custom(&pool, &source, "polcy=bins"), -EINVAL, "policy?");
    source.memory = "disk";
    CU_ASSERT(gpucache_pool_open_custom(&pool, &source, NULL) < 0);
    source.allocate = NULL;
    CHECK_FAILS(gpucache_pool_open_custom(&pool, &source, NULL), -EINVAL, "source->allocate");
    source.free = NULL;
    CHECK_FAILS(gpucache_pool_open_custom(&pool, &source, NULL), -EINVAL, "source->free");
    source.size = 0;
    CHECK_FAILS(gpucache_pool_open_custom(&pool, &source, NULL), -EINVAL, "size");
    CHECK_EQ(backing.allocated, 0);
}

#if WITH_CUDA
static void a_segment_is_freed_only_after_its_kernels(void) {
    if (on_host())
        skip("it needs a GPU");
    OK(gpucache_set_default_options("trim_wait_ms=20"));
    for (size_t policy = 0; policy < LENGTH(policies); policy++) {
        gpucache_pool *pool = new_custom_pool(policies[policy]);
        cudaStream_t stream = policy % 2 ? new_stream() : new_attached_stream();
        void *block;
        OK(gpucache_pool_alloc(pool, &block, 2 * MIB, stream));
        keep_busy(block, 2 * MIB, stream);
        free_block(pool, block, stream);
        OK(gpucache_pool_trim(pool));
        pthread_mutex_lock(&backing.lock);
        CHECK_EQ(backing.freed, 0);
        pthread_mutex_unlock(&backing.lock);
        const pthread_t opener = open_gates_soon();
        close_and_check(pool);
        join_thread(opener);
        CHECK_EQ(mismatches(), 0);
    }
}
#endif

static const struct test tests[] = {
    TEST(each_policy_stays_inside_segments_and_frees_each_once),
    TEST(segments_are_reused_however_they_are_aligned),
    TEST(failures_give_the_name_and_the_advice),
    TEST(idle_segments_are_freed_to_make_room),
    TEST(the_texts_are_copied_and_stay_text),
    TEST(it_is_not_counted_with_the_memory),
    TEST(a_bad_source_is_refused),
#if WITH_CUDA
    TEST(a_segment_is_freed_only_after_its_kernels),
#endif
};

API_TESTS_MAIN("custom", tests, ON_HOST | ON_GPU)
