/* Seeded runs of every policy on every kind of memory, against a model that knows only which blocks
 * are live. Each block is filled and checked, on a GPU by streams that finish late, so an early
 * reuse shows as a mismatch. */
#include <stdio.h>
#include <string.h>

#include "tests/api/fixture.h"
#if WITH_CUDA
#include "tests/api/device.h"
#endif

enum { SLOTS = 12, STREAMS = 4, STEPS = 150, EDGE = 16 };

struct setup {
    const char *options;
    uint64_t unit;    /* sizes are multiples of this, */
    uint64_t growth;  /* having first been rounded to a power of this, unless it is 0 */
    size_t alignment; /* that the policy gives unasked */
    uint64_t idle_max;
};

struct held {
    char *block; /* or NULL */
    size_t size;
    uint64_t live; /* what it added to the live bytes */
    uint32_t pattern;
    gpucache_stream stream;
};

static struct model {
    const struct setup *setup;
    gpucache_pool *pool;
    bool cpu_writes, is_caching;
    struct held slots[SLOTS];
    uint64_t requested, live, blocks, allocations;
} model;

static uint64_t random_state;
static gpucache_stream streams[STREAMS];

static uint64_t below(uint64_t limit) {
    return test_random(&random_state, limit);
}

/* ---- Using blocks ---- */

static void write_edges(const struct held *held) {
    const size_t edge = min_u64(held->size, EDGE);
    memset(held->block, (char)held->pattern, edge);
    memset(held->block + held->size - edge, (char)held->pattern, edge);
}

static void free_on_host(const struct held *held) {
    CHECK_EQ(held->block[0], (char)held->pattern);
    CHECK_EQ(held->block[held->size - 1], (char)held->pattern);
    free_block(model.pool, held->block, NULL);
}

#if WITH_CUDA
static void prepare_streams(void) {
    streams[1] = new_stream();
    streams[2] = new_attached_stream();
    streams[3] = new_attached_stream();
}

static void fill_on_gpu(const struct held *held) {
    fill(held->block, held->size, held->pattern, held->stream);
}

/* The last reader is on any stream, and the library hears of it in one of three ways. */
static void free_on_gpu(const struct held *held) {
    cudaStream_t reader = streams[below(STREAMS)];
    cudaEvent_t event;
    order_after(reader, held->stream);
    if (below(8) == 0)
        OK(kernel_delay(2, reader));
    verify(held->block, held->size, held->pattern, reader);
    switch (below(4)) {
    case 0:
        OK(gpucache_record_stream(held->block, reader));
        free_block(model.pool, held->block, below(2) ? held->stream : GPUCACHE_STREAM_OF_ALLOC);
        break;
    case 1:
        OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
        OK(cudaEventRecord(event, reader));
        OK(gpucache_pool_free_after(model.pool, held->block, held->stream, &event, 1));
        OK(cudaEventDestroy(event));
        break;
    default:
        free_block(model.pool, held->block, reader);
    }
    if (below(30) == 0) /* keeps the queues short */
        CHECK_EQ(mismatches(), 0);
}

static void finish_on_gpu(void) {
    CHECK_EQ(mismatches(), 0);
}
#else
#define prepare_streams() MUST(on_host())
#define fill_on_gpu(held) MUST(on_host())
#define free_on_gpu(held) MUST(on_host())
#define finish_on_gpu() MUST(on_host())
#endif

/* ---- The model ---- */

static uint64_t rounded(uint64_t size) {
    const struct setup *setup = model.setup;
    uint64_t bin = 1;
    while (setup->growth && bin < size)
        bin *= setup->growth;
    return (max_u64(size, bin) + setup->unit - 1) / setup->unit * setup->unit;
}

static size_t random_size(void) {
    static const uint64_t limits[] = {64, 4 * KIB, 4 * KIB, MIB, 3 * MIB};
    /* Some sizes recur, or exact would never reuse a segment. */
    return below(5) == 0 ? (1 + below(2)) * MIB : 1 + below(limits[below(LENGTH(limits))]);
}

static void allocate_into(struct held *held) {
    const size_t alignment = below(5) == 0 ? (size_t)1 << below(22) : 0;
    const uint64_t live_before = stats_of(model.pool).live;
    struct held made = {.size = random_size(),
                        .pattern = (uint32_t)below(UINT32_MAX),
                        .stream = streams[below(STREAMS)]};
    void *block;
    OK(gpucache_pool_alloc_ex(model.pool, &block, made.size, made.stream, alignment,
                              below(8) == 0 ? "labelled" : NULL));
    made.block = block;
    made.live = stats_of(model.pool).live - live_before;
    CHECK_EQ((uintptr_t)block % max_u64(alignment, model.setup->alignment), 0);
    CHECK_EQ(made.live, rounded(made.size + excess(alignment, model.setup->alignment)));
    for (const struct held *other = model.slots; other < model.slots + SLOTS; other++)
        REQUIRE(!other->block || !overlap(block, made.size, other->block, other->size));

    if (model.cpu_writes)
        write_edges(&made);
    if (!on_host())
        fill_on_gpu(&made);
    *held = made;
    model.requested += made.size;
    model.live += made.live;
    model.blocks++;
    model.allocations++;
}

static void free_from(struct held *held) {
    if (on_host())
        free_on_host(held);
    else
        free_on_gpu(held);
    model.requested -= held->size;
    model.live -= held->live;
    model.blocks--;
    held->block = NULL;
}

static void check_books(void) {
    const struct gpucache_stats stats = stats_of(model.pool);
    CHECK_EQ(stats.requested, model.requested);
    CHECK_EQ(stats.live, model.live);
    CHECK_EQ(stats.blocks, model.blocks);
    CHECK_EQ(stats.allocations, model.allocations);
    CHECK_EQ(stats.frees, model.allocations - model.blocks);
    CHECK_EQ(stats.live + stats.free, stats.leased);
    CU_ASSERT(stats.idle <= stats.free && stats.leased <= stats.peak_leased);
    CU_ASSERT(stats.peak_live >= stats.live);
    CU_ASSERT(stats.idle <= (model.is_caching ? model.setup->idle_max : 0));
}

static void step(void) {
    struct held *held = &model.slots[below(SLOTS)];
    if (held->block)
        free_from(held);
    else
        allocate_into(held);
    if (below(100) == 0)
        OK(gpucache_pool_trim(model.pool));
    if (below(model.is_caching ? 100 : 10) == 0) {
        model.is_caching = !model.is_caching;
        OK(gpucache_pool_set(model.pool, model.is_caching ? "caching=on" : "caching=off"));
    }
    check_books();
}

static void run_on(const char *memory, const struct setup *setup) {
    model = (struct model){
        .setup = setup, .cpu_writes = strcmp(memory, "cuda:0") != 0, .is_caching = true};
    OK(gpucache_pool_open(&model.pool, memory, setup->options));
    for (unsigned i = 0; i < STEPS * test_scale() * (on_host() ? 4 : 1); i++)
        step();
    for (struct held *held = model.slots; held < model.slots + SLOTS; held++)
        if (held->block)
            free_from(held);
    check_books();
    if (!on_host())
        finish_on_gpu();
    OK(gpucache_pool_trim(model.pool));
    CHECK_EQ(stats_of(model.pool).leased, 0);
    CHECK_EQ(stats_of(model.pool).segments, 0);
    OK(gpucache_pool_close(model.pool));
}

static void run(struct setup setup) {
    random_state = test_seed();
    if (!on_host()) {
        prepare_streams();
        run_on("pinned", &setup);
        run_on("managed:0", &setup);
    }
    run_on(memory_name(), &setup);
}

static void policy_pool(void) {
    run((struct setup){"policy=pool", 256, 0, 256, UINT64_MAX});
}

static void policy_bins(void) {
    run((struct setup){"policy=bins", 256, 2, 256, UINT64_MAX});
}

static void policy_bins_of_growth_3(void) {
    run((struct setup){"policy=bins,bin_growth=3,min_bin=0", 256, 3, 256, UINT64_MAX});
}

static void policy_exact(void) {
    run((struct setup){"policy=exact,max_cached_bytes=8MiB", 256, 0, 256, 8 * MIB});
}

static void policy_linear(void) {
    run((struct setup){"policy=linear,initial_size=16MiB,grow_size=8MiB", 128, 0, 128, UINT64_MAX});
}

static void policy_linear_of_48_bytes(void) {
    run((struct setup){"policy=linear,initial_size=0,grow_size=4MiB,block_size=48", 48, 0, 16,
                       UINT64_MAX});
}

static void policy_direct(void) {
    run((struct setup){"policy=direct", 1, 0, 256, 0});
}

static void policy_paged(void) {
    run((struct setup){"policy=paged,page_size=2MiB", 256, 0, 256, UINT64_MAX});
}

static void policy_paged_with_a_limit(void) {
    run((struct setup){"policy=paged,page_size=2MiB,max_cached_bytes=8MiB", 256, 0, 256, 8 * MIB});
}

static void policy_pool_that_always_waits(void) {
    run((struct setup){"reuse_same_stream=off,max_fenced_bytes=0", 256, 0, 256, UINT64_MAX});
}

static const struct test tests[] = {
    TEST(policy_pool),
    TEST(policy_bins),
    TEST(policy_bins_of_growth_3),
    TEST(policy_exact),
    TEST(policy_linear),
    TEST(policy_linear_of_48_bytes),
    TEST(policy_direct),
    TEST(policy_paged),
    TEST(policy_paged_with_a_limit),
    TEST(policy_pool_that_always_waits),
};
API_TESTS_MAIN("model", tests, ON_HOST | ON_GPU)
