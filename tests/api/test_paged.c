/* Pages, under policy=paged. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/api/node.h"
#if WITH_CUDA
#include "tests/api/device.h"
#endif

#define PAGE (8 * MIB)
#define PAGED "policy=paged,page_size=8MiB"

static void stamp(char *block, size_t size, uint32_t pattern) {
#if WITH_CUDA
    if (!on_host()) {
        fill(block, size, pattern, NULL);
        return;
    }
#endif
    for (size_t at = 0; at < size; at += MIB)
        block[at] = (char)pattern;
}

static bool has_stamp(const char *block, size_t size, uint32_t pattern) {
#if WITH_CUDA
    if (!on_host()) {
        verify(block, size, pattern, NULL);
        return mismatches() == 0;
    }
#endif
    for (size_t at = 0; at < size; at += MIB)
        if (block[at] != (char)pattern)
            return false;
    return true;
}

static void blocks_share_pages_and_span_them(void) {
    gpucache_pool *pool = new_pool(PAGED);
    char *first = new_block(pool, 11 * MIB, NULL), *second = new_block(pool, 13 * MIB, NULL);
    CU_ASSERT(second == first + 11 * MIB);
    CHECK_EQ(stats_of(pool).leased, 3 * PAGE);
    stamp(first, 11 * MIB, 1);
    stamp(second, 13 * MIB, 2);
    CU_ASSERT(has_stamp(first, 11 * MIB, 1) && has_stamp(second, 13 * MIB, 2));
}

static void only_whole_free_pages_are_given_up(void) {
    gpucache_pool *pool = new_pool(PAGED);
    char *left = new_block(pool, 3 * MIB, NULL), *middle = new_block(pool, 30 * MIB, NULL),
         *right = new_block(pool, 2 * MIB, NULL);
    stamp(left, 3 * MIB, 1);
    stamp(right, 2 * MIB, 2);
    CU_ASSERT(has_stamp(left, 3 * MIB, 1)); /* which also waits for the GPU */
    free_block(pool, middle, NULL);
    CHECK_EQ(stats_of(pool).idle, 3 * PAGE);
    OK(gpucache_pool_trim(pool));
    CHECK_EQ(stats_of(pool).leased, 2 * PAGE);
    if (with_daemon())
        AWAIT(node_now().leased == 2 * PAGE);
    else if (!on_host())
        return; /* nothing tells when the pages have left */

    /* The hole is filled again, with the pieces of both pages beside it. */
    MUST(new_block(pool, 30 * MIB, NULL) == middle);
    stamp(middle, 30 * MIB, 3);
    CU_ASSERT(has_stamp(left, 3 * MIB, 1) && has_stamp(right, 2 * MIB, 2));
}

static void scattered_pages_serve_one_large_block(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(PAGED);
    char *blocks[CAPACITY / PAGE];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = new_block(pool, PAGE, NULL);
    stamp(blocks[1], PAGE, 1);
    for (size_t i = 0; i < LENGTH(blocks); i += 2)
        free_block(pool, blocks[i], NULL);
    void *block;
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, CAPACITY / 2 + 1, NULL), -ENOMEM,
                "out of memory");
    stamp(new_block(pool, CAPACITY / 2, NULL), CAPACITY / 2, 2);
    CU_ASSERT(has_stamp(blocks[1], PAGE, 1));
    CHECK_EQ(stats_of(pool).leased, CAPACITY);
}

static void a_large_block_takes_one_page_until_memory_is_tight(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(PAGED "," KEEP_ALL);
    char *block = new_block(pool, 201 * MIB, NULL);
    stamp(block, 201 * MIB, 1);
    CU_ASSERT(has_stamp(block, 201 * MIB, 1));
    CU_ASSERT(stats_of(pool).leased == 202 * MIB && stats_of(pool).leases == 1);
    free_block(pool, block, NULL);
    CU_ASSERT(new_block(pool, 200 * MIB, NULL) == block);
    free_block(pool, block, NULL);

    /* A smaller block would pin it. */
    free_block(pool, new_block(pool, 160 * MIB, NULL), NULL);
    CHECK_EQ(stats_of(pool).leased, 160 * MIB);
    new_block(pool, 200 * MIB, NULL);
    CHECK_EQ(stats_of(pool).segments, 200 * MIB / PAGE);
}

static void a_refused_block_takes_no_page(void) {
    if (!with_daemon())
        skip("only the daemon admits a block as a whole");
    node_limit_clients("64MiB");
    gpucache_pool *pool = new_pool(PAGED);
    new_block(pool, 20 * MIB, NULL);
    void *block;
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, 46 * MIB, NULL), -EDQUOT, "limit");
    CHECK_EQ(stats_of(pool).leases, 3);
    new_block(pool, 44 * MIB, NULL);
}

static void two_processes_that_each_need_most_of_it_both_finish(void) {
    if (!with_daemon() || !on_host())
        skip("it needs a daemon to queue at, and children that may use the memory");
    pid_t children[2];
    for (size_t i = 0; i < LENGTH(children); i++) {
        MUST((children[i] = fork()) >= 0);
        if (children[i] > 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        gpucache_pool *pool = new_pool(PAGED ",page_size=2MiB,wait_ms=forever");
        for (int round = 0; round < 5; round++) {
            free_block(pool, new_block(pool, CAPACITY / 10 * 7, NULL), NULL);
            OK(gpucache_pool_trim(pool));
        }
        _exit(0);
    }
    for (size_t i = 0; i < LENGTH(children); i++)
        CHECK_EQ(sandbox_wait(children[i]), 0);
}

static void pages_decay_while_others_are_in_use(void) {
    gpucache_pool *pool = new_pool(PAGED ",idle_ms=20");
    char *live = new_block(pool, 2 * MIB, NULL);
    stamp(live, 2 * MIB, 1);
    free_block(pool, new_block(pool, 40 * MIB, NULL), NULL);
    AWAIT((free_block(pool, new_block(pool, 2 * MIB, NULL), NULL), stats_of(pool).leased == PAGE));
    CU_ASSERT(has_stamp(live, 2 * MIB, 1));
}

static void a_limit_on_idle_memory_counts_pages(void) {
    gpucache_pool *pool = new_pool(PAGED ",max_cached_bytes=16MiB");
    for (int round = 0; round < 3; round++) {
        free_block(pool, new_block(pool, 5 * PAGE, NULL), NULL);
        CHECK_EQ(stats_of(pool).leased, 2 * PAGE);
    }
}

static void closing_gives_back_all_pages(void) {
    gpucache_pool *pool = new_pool(PAGED ",leak_report=off");
    char *gone = new_block(pool, 20 * MIB, NULL);
    new_block(pool, 20 * MIB, NULL);
    free_block(pool, gone, NULL);
    OK(gpucache_pool_close(pool));
    if (with_daemon())
        AWAIT(node_now().leased == 0);
    need_capacity();
    pool = new_pool(PAGED);
    new_block(pool, CAPACITY, NULL);
    CHECK_EQ(stats_of(pool).leased, CAPACITY);
}

static uint64_t address_bytes(void) {
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    REQUIRE(file && fgets(line, sizeof line, file));
    fclose(file);
    return strtoull(line, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static void a_range_goes_with_its_last_pages(void) {
    if (!on_host())
        skip("a GPU's addresses need not show in the process's size");
    gpucache_pool *pool = new_pool(PAGED);
    char *block = new_block(pool, 3 * PAGE, NULL);
    const uint64_t before = address_bytes();
    free_block(pool, block, NULL);
    OK(gpucache_pool_trim(pool));
    AWAIT(address_bytes() + stats_of(pool).capacity < before);
    new_block(pool, 3 * PAGE, NULL);
}

static void what_is_available_leaves_out_partly_used_pages(void) {
    need_capacity();
    gpucache_pool *pool = new_pool(PAGED);
    char *blocks[64];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = new_block(pool, PAGE / 4, NULL);
    for (size_t i = 0; i < LENGTH(blocks); i += 2)
        free_block(pool, blocks[i], NULL);
    size_t available, total;
    OK(gpucache_memory_available(on_host() ? "host" : "cuda", &available, &total));
    CU_ASSERT(available + LENGTH(blocks) * PAGE / 4 <= total);
}

static void bad_settings_name_the_fix(void) {
    gpucache_pool *pool;
    CHECK_FAILS(gpucache_pool_open(&pool, memory_name(), PAGED ",page_size=6MiB"), -EINVAL,
                "a power of two");
    CHECK_FAILS(gpucache_pool_open(&pool, memory_name(), PAGED ",transport=ipc"), -EINVAL,
                "auto or vmm");
}

static void a_page_that_the_gpu_uses_stays_in_its_place(void) {
    if (on_host())
        skip("host memory has no streams");
#if WITH_CUDA
    gpucache_pool *pool = new_pool(PAGED);
    const char *busy = fenced_block(pool, 20 * MIB, new_stream());
    OK(gpucache_pool_trim(pool));
    CHECK_EQ(stats_of(pool).leased, 0);
    cudaStream_t other = new_stream();
    const char *next = new_block(pool, 20 * MIB, other);
    CU_ASSERT_FALSE(overlap(busy, 20 * MIB, next, 20 * MIB));
    fill((void *)next, 20 * MIB, 9, other);
    OK(cudaStreamSynchronize(other));
    open_gates();
    CHECK_EQ(mismatches(), 0);
#endif
}

static void a_block_that_the_driver_has_no_room_for_takes_no_page(void) {
    if (on_host())
        skip("host memory has no driver");
#if WITH_CUDA
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = new_pool(PAGED);
    new_block(pool, PAGE, NULL);
    size_t unused, total;
    void *outside, *block;
    OK(cudaMemGetInfo(&unused, &total));
    OK(cudaMalloc(&outside, unused - 4 * PAGE));
    const uint64_t pages = simulator->calls("cuMemCreate");
    CHECK_EQ(gpucache_pool_alloc(pool, &block, 6 * PAGE, NULL), -ENOMEM);
    CHECK_EQ(simulator->calls("cuMemCreate"), pages);
    OK(cudaFree(outside));
#endif
}

static void a_graph_keeps_its_free_pages(void) {
    if (on_host())
        skip("host memory has no graphs");
#if WITH_CUDA
    gpucache_pool *pool = new_pool(PAGED);
    cudaStream_t stream = new_attached_stream();
    gpucache_graph id = 0;
    cudaGraph_t graph;
    OK(gpucache_capture_begin(stream, &id));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    char *scratch = new_block(pool, 3 * PAGE, stream);
    fill(scratch, 3 * PAGE, 1, stream);
    free_block(pool, scratch, stream);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(gpucache_capture_end(stream));
    OK(gpucache_pool_trim(pool));
    CHECK_EQ(stats_of(pool).leased, 3 * PAGE);

    OK(cudaGraphDestroy(graph));
    OK(gpucache_graph_release(id, GPUCACHE_STREAM_ANY));
    OK(gpucache_pool_trim(pool));
    CHECK_EQ(stats_of(pool).leased, 0);
#endif
}

static const struct test tests[] = {
    TEST(blocks_share_pages_and_span_them),
    TEST(only_whole_free_pages_are_given_up),
    TEST(scattered_pages_serve_one_large_block),
    TEST(a_large_block_takes_one_page_until_memory_is_tight),
    TEST(a_refused_block_takes_no_page),
    TEST(two_processes_that_each_need_most_of_it_both_finish),
    TEST(pages_decay_while_others_are_in_use),
    TEST(a_limit_on_idle_memory_counts_pages),
    TEST(closing_gives_back_all_pages),
    TEST(a_range_goes_with_its_last_pages),
    TEST(what_is_available_leaves_out_partly_used_pages),
    TEST(bad_settings_name_the_fix),
    TEST(a_page_that_the_gpu_uses_stays_in_its_place),
    TEST(a_block_that_the_driver_has_no_room_for_takes_no_page),
    TEST(a_graph_keeps_its_free_pages),
};
API_TESTS_MAIN("paged", tests, ON_HOST | ON_GPU)
