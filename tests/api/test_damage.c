/* The `guard` and `poison` options. On a GPU each test runs on device and on pinned memory. */
#include <string.h>

#include "tests/api/output.h"
#if WITH_CUDA
#include "tests/api/device.h"
#endif

#define FOR_EACH_MEMORY(name)                                                                      \
    for (const char *const *name##s = on_host() ? host_memories : gpu_memories, *(name);           \
         ((name) = *name##s); name##s++)
static const char *const host_memories[] = {"host", NULL};
static const char *const gpu_memories[] = {"cuda:0", "pinned", NULL};

static const char *const policies[] = {"policy=pool", "policy=bins", "policy=exact",
                                       "policy=linear,initial_size=0,grow_size=4MiB,block_size=48",
                                       "policy=direct"};

static gpucache_pool *open_on(const char *memory, const char *options) {
    gpucache_pool *pool;
    OK(gpucache_pool_open(&pool, memory, options));
    return pool;
}

/* On a GPU this is queued, and may be pending when it returns. */
static void write_bytes(char *ptr, size_t size, gpucache_stream stream) {
#if WITH_CUDA
    if (!on_host()) {
        OK(cudaMemsetAsync(ptr, 7, size, stream));
        return;
    }
#endif
    (void)stream;
    memset(ptr, 7, size);
}

static uint8_t read_byte(const char *ptr) {
#if WITH_CUDA
    uint8_t byte;
    if (!on_host()) {
        OK(cudaMemcpy(&byte, ptr, 1, cudaMemcpyDefault));
        return byte;
    }
#endif
    return (uint8_t)*ptr;
}

static void check_guard(gpucache_pool *pool, size_t size, ptrdiff_t offset, const char *kind) {
    char *block = labelled_block(pool, size, "halo");
    write_bytes(block, size, NULL);
    CHECK_EQ(gpucache_pool_verify(pool), 0);
    write_bytes(block + offset, 1, NULL);
    const char *words =
        text_of("%s of the block \"halo\" (%zu bytes at %p): the byte at offset %td", kind, size,
                (void *)block, offset);
    capture_stderr();
    CHECK_FAILS(gpucache_pool_verify(pool), -EFAULT, words);
    CHECK_FAILS(gpucache_pool_free(pool, block, NULL), -EFAULT, words);
    CHECK_EQ(count_in(captured_stderr(), words), 2);
    CHECK_EQ(stats_of(pool).live, 0);
}

static void check_guards(bool at_end) {
    static const size_t sizes[] = {1, 1024, 2 * MIB + 3};
    FOR_EACH_MEMORY (memory) {
        for (size_t policy = 0; policy < LENGTH(policies); policy++) {
            gpucache_pool *pool = open_on(memory, text_of("guard=on,%s", policies[policy]));
            for (size_t i = 0; i < LENGTH(sizes); i++)
                check_guard(pool, sizes[i], at_end ? (ptrdiff_t)sizes[i] : -1,
                            at_end ? "overrun" : "underrun");
            check_guard(pool, 10, at_end ? 265 : -256, at_end ? "overrun" : "underrun");
            OK(gpucache_pool_close(pool));
        }
    }
}

static void an_overrun_by_one_byte_names_the_block(void) {
    check_guards(true);
}

static void an_underrun_names_the_block(void) {
    check_guards(false);
}

static void an_overrun_is_not_blamed_on_a_neighbour(void) {
    gpucache_pool *pool = new_pool("guard=on");
    char *first = new_block(pool, KIB, NULL), *second = new_block(pool, KIB, NULL);
    write_bytes(first, KIB + 256, NULL);
    capture_stderr();
    CHECK_EQ(gpucache_pool_free(pool, second, NULL), 0);
    CHECK_FAILS(gpucache_pool_free(pool, first, NULL), -EFAULT,
                "overrun of the block \"(no label)\"");
    CHECK_LINES(captured_stderr(), 1);
}

static void an_overrun_of_a_leaked_block_is_reported_at_close(void) {
    FOR_EACH_MEMORY (memory) {
        gpucache_pool *pool = open_on(memory, "guard=on");
        write_bytes(labelled_block(pool, 100, "halo"), 101, NULL);
        capture_stderr();
        OK(gpucache_pool_close(pool));
        CHECK_HAS(captured_stderr(), "overrun of the block \"halo\"");
    }
}

static void new_and_freed_blocks_read_as_poison(void) {
    FOR_EACH_MEMORY (memory) {
        gpucache_pool *pool = open_on(memory, "poison=on");
        char *block = new_block(pool, 1000, NULL);
        CHECK_EQ(read_byte(block) & read_byte(block + 999), 0xff);
        write_bytes(block, 1000, NULL);
        free_block(pool, block, NULL);
        CHECK_EQ(read_byte(block) & read_byte(block + 999), 0xff);
        CHECK_FAILS(gpucache_pool_free(pool, block, NULL), -EINVAL, "double free");
        CHECK_EQ(stats_of(pool).live + stats_of(pool).blocks, 0);
        OK(gpucache_pool_close(pool));
    }
}

static gpucache_pool *pool_used_after_free(const char *memory, size_t size) {
    gpucache_pool *pool = open_on(memory, "poison=on");
    char *block = labelled_block(pool, size, "stale\n");
    free_block(pool, block, NULL);
    write_bytes(block + size - 1, 1, NULL);
    CHECK_EQ(read_byte(block + size - 1), 7);
    return pool;
}

static void a_use_after_free_names_the_block(void) {
    FOR_EACH_MEMORY (memory) {
        gpucache_pool *pool = pool_used_after_free(memory, 2 * MIB + 1);
        capture_stderr();
        CHECK_FAILS(gpucache_pool_verify(pool), -EFAULT,
                    "use after free of the block \"stale\\x0a\"");
        CHECK_HAS(gpucache_last_error(), "offset 2097152 ");
        OK(gpucache_pool_close(pool));
        CHECK_EQ(count_in(captured_stderr(), "use after free"), 2);
    }
}

/* Returns how many more blocks of `size` were freed before the damage was logged. */
static size_t frees_until_logged(size_t size, size_t most) {
    gpucache_pool *pool = pool_used_after_free(memory_name(), size);
    size_t frees = 0;
    for (bool is_logged = false; !is_logged && frees < most; frees++) {
        capture_stderr();
        free_block(pool, new_block(pool, size, NULL), NULL);
        is_logged = count_in(captured_stderr(), "use after free") == 1;
    }
    OK(gpucache_pool_close(pool));
    return frees;
}

static void a_block_is_checked_when_it_is_no_longer_held_back(void) {
    if (!on_host())
        skip("each of these frees would wait for the GPU");
    CHECK_EQ(frees_until_logged(256, 2000), 1024);
    CHECK_EQ(frees_until_logged(33 * MIB, 3), 1);
}

static void a_held_block_counts_with_its_whole_segment(void) {
    gpucache_pool *pool = new_pool("poison=on,policy=direct");
    for (int i = 0; i < 40; i++)
        free_block(pool, new_block(pool, 1, NULL), NULL);
    CU_ASSERT(stats_of(pool).leased <= 64 * MIB);
}

static void held_blocks_yield_when_memory_is_short(void) {
    need_capacity();
    gpucache_pool *full = new_pool(NULL), *pool = new_pool("poison=on,policy=exact");
    new_block(full, CAPACITY - 6 * MIB, NULL);
    char *block = new_block(pool, 4 * MIB, NULL);
    free_block(pool, block, NULL);
    CHECK_EQ(new_block(pool, 4 * MIB, NULL), block);
}

static void *use_rightly(void *pool) {
    static _Atomic uint64_t threads;
    uint64_t random = ++threads;
    void *blocks[8] = {0};
    gpucache_stream stream = NULL;
#if WITH_CUDA
    if (!on_host())
        stream = random % 2 ? new_stream() : new_attached_stream();
#endif
    for (int step = 0; step < (on_host() ? 100 : 12); step++) {
        void **block = &blocks[test_random(&random, LENGTH(blocks))];
        const size_t size = 1 + test_random(&random, 5000),
                     alignment = (size_t)1 << test_random(&random, 17);
        free_block(pool, *block, stream);
        OK(gpucache_pool_alloc_ex(pool, block, size, stream, alignment, step % 2 ? "fine" : NULL));
        MUST((uintptr_t)*block % alignment == 0);
        write_bytes(*block, size, stream);
        if (step % 16 == 0)
            OK(gpucache_pool_verify(pool));
    }
    for (size_t i = 0; i < LENGTH(blocks); i++)
        free_block(pool, blocks[i], stream);
    return NULL;
}

static void right_use_by_threads_is_never_reported(void) {
    FOR_EACH_MEMORY (memory) {
        for (size_t policy = 0; policy < LENGTH(policies); policy++) {
            gpucache_pool *pool = open_on(
                memory, text_of("guard=on,poison=%d,%s", policy % 2 == 0, policies[policy]));
            capture_stderr();
            const pthread_t other = start_thread(use_rightly, pool);
            use_rightly(pool);
            join_thread(other);
            OK(gpucache_pool_trim(pool));
            CHECK_EQ(stats_of(pool).leased, 0);
            OK(gpucache_pool_close(pool));
            CHECK_LINES(captured_stderr(), 0);
        }
    }
}

#if WITH_CUDA
static void a_free_waits_for_the_kernels_that_use_the_block(void) {
    if (on_host())
        skip("it needs a GPU");
    FOR_EACH_MEMORY (memory) {
        gpucache_pool *pool = open_on(memory, "guard=on,poison=on");
        cudaStream_t stream = new_attached_stream();
        char *block = new_block(pool, KIB, stream);
        keep_busy(block, KIB, stream);
        write_bytes(block, KIB + 1, stream);
        const pthread_t opener = open_gates_soon();
        capture_stderr();
        CHECK_FAILS(gpucache_pool_free(pool, block, stream), -EFAULT, "overrun");
        captured_stderr();
        join_thread(opener);
        CHECK_EQ(mismatches(), 0);
    }
}

static void check_capture(const char *memory, bool is_announced) {
    gpucache_pool *pool = open_on(memory, "guard=on,poison=on");
    cudaStream_t stream = is_announced ? new_attached_stream() : new_stream(), other = new_stream();
    char *earlier = new_block(pool, KIB, stream), *beside = new_block(pool, KIB, other);
    gpucache_graph memory_of_graph = is_announced ? 0 : GPUCACHE_GRAPH_UNANNOUNCED;
    capture_stderr();
    if (is_announced)
        OK(gpucache_capture_begin(stream, &memory_of_graph));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    char *kept = new_block(pool, KIB, stream), *scratch = new_block(pool, KIB, stream);
    fill(earlier, KIB, 1, stream);
    fill(kept, KIB, 2, stream);
    fill(scratch, KIB, 3, stream);
    verify(scratch, KIB, 3, stream);
    free_block(pool, scratch, stream);
    free_block(pool, earlier, stream);
    free_block(pool, beside, other);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamEndCapture(stream, &graph));
    if (is_announced)
        OK(gpucache_capture_end(stream));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));

    free_block(pool, kept, stream);
    OK(cudaGraphLaunch(executable, stream));
    CHECK_EQ(gpucache_pool_verify(pool), 0);
    OK(gpucache_graph_release(memory_of_graph, stream));
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(stats_of(pool).live, 0);
    OK(gpucache_pool_close(pool));
    CHECK_LINES(captured_stderr(), 0);
}

static void a_graph_is_neither_spoilt_nor_reported(void) {
    if (on_host())
        skip("it needs a GPU");
    FOR_EACH_MEMORY (memory) {
        check_capture(memory, true);
        check_capture(memory, false);
    }
}
#endif

static const struct test tests[] = {
    TEST(an_overrun_by_one_byte_names_the_block),
    TEST(an_underrun_names_the_block),
    TEST(an_overrun_is_not_blamed_on_a_neighbour),
    TEST(an_overrun_of_a_leaked_block_is_reported_at_close),
    TEST(new_and_freed_blocks_read_as_poison),
    TEST(a_use_after_free_names_the_block),
    TEST(a_block_is_checked_when_it_is_no_longer_held_back),
    TEST(a_held_block_counts_with_its_whole_segment),
    TEST(held_blocks_yield_when_memory_is_short),
    TEST(right_use_by_threads_is_never_reported),
#if WITH_CUDA
    TEST(a_free_waits_for_the_kernels_that_use_the_block),
    TEST(a_graph_is_neither_spoilt_nor_reported),
#endif
};

API_TESTS_MAIN("damage", tests, ON_HOST | ON_GPU)
