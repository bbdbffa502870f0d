/* Contexts that the program makes itself, and threads that have none. */
#include "tests/api/contexts.h"
#include "tests/api/node.h"

static void a_fence_waits_for_the_contexts_own_legacy_stream(void) {
    CUcontext own = push_new_context(0);
    OK(gpucache_stream_attach(NULL));
    gpucache_pool *pool = new_pool(NULL);
    char *fenced = fenced_block(pool, WHOLE, NULL);
    CU_ASSERT(!overlap(overwritten_block(pool, WHOLE, new_stream()), WHOLE, fenced, WHOLE));
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CU_ASSERT(current_context() == own);
}

static void *drain_slowly(void *pool) {
    OK(gpucache_pool_trim(pool));
    CU_ASSERT(!current_context());
    return NULL;
}

static void a_segment_stays_while_its_kernel_runs(void) {
    const struct cudasim *simulator = need_simulator();
    push_new_context(0);
    gpucache_pool *pool = new_pool("trim_wait_ms=100");
    fenced_block(pool, WHOLE, NULL);
    ON_ANOTHER_THREAD(drain_slowly, pool);
    CU_ASSERT(simulator->bytes_in_use(0) >= WHOLE);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    AWAIT(simulator->bytes_in_use(0) < WHOLE);
}

static void a_context_fence_covers_every_context(void) {
    gpucache_pool *pool = new_pool("fence=context");
    cudaStream_t first = new_stream(), second = new_stream();
    char *block = new_block(pool, WHOLE, first);
    push_new_context(0);
    new_block(pool, WHOLE, NULL);
    keep_busy(block, WHOLE, new_stream());
    pop_context();
    free_block(pool, block, first);
    CU_ASSERT(!overlap(overwritten_block(pool, WHOLE, second), WHOLE, block, WHOLE));
    open_gates();
}

static void each_context_has_its_own_blocks(void) {
    CUcontext contexts[] = {current_context(), NULL, NULL};
    for (size_t i = 1; i < LENGTH(contexts); i++) {
        contexts[i] = push_new_context(0);
        pop_context();
    }
    for (size_t i = 0; i < 5 * LENGTH(contexts); i++) {
        void *block;
        push_context(contexts[i % LENGTH(contexts)]);
        for (int round = 0; round < 3; round++) {
            OK(gpucache_malloc(&block, WHOLE, NULL));
            CU_ASSERT(context_of_block(block) == current_context());
            OK(gpucache_free(block, NULL));
        }
        pop_context();
    }
}

static void a_stream_of_another_context_can_free(void) {
    gpucache_pool *pool = new_pool(NULL);
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    push_new_context(0);
    cudaStream_t stream = new_stream();
    pop_context();
    for (int i = 0; i < 12; i++)
        CHECK_EQ(gpucache_pool_free(pool, new_block(pool, WHOLE, stream), stream), 0);
}

static void pools_outlive_a_destroyed_context(void) {
    OK(cudaDeviceReset());
    gpucache_pool *pool = new_pool(NULL);
    for (int phase = 0; phase < 4; phase++) {
        CUcontext own = push_new_context(0);
        cudaStream_t stream = phase % 2 ? NULL : new_stream();
        for (int i = 0; i < 4; i++) {
            void *blocks[] = {new_block(pool, WHOLE, stream), NULL};
            OK(gpucache_malloc(&blocks[1], WHOLE, stream));
            CU_ASSERT(context_of_block(blocks[0]) == own && context_of_block(blocks[1]) == own);
            OK(cudaMemsetAsync(blocks[0], 0, WHOLE, stream));
            free_block(pool, blocks[0], stream);
            OK(gpucache_free(blocks[1], stream));
        }
        CU_ASSERT(!primary_is_active(0));
        destroy_context(own);
    }
    AWAIT(need_simulator()->bytes_in_use(0) == 0);
    CU_ASSERT(!primary_is_active(0));
}

static void mapping_leaves_the_context_as_found(void) {
    gpucache_pool *pool = new_pool("policy=paged");
    new_block(pool, WHOLE, NULL);
    CUcontext own = push_new_context(0);
    free_block(pool, new_block(pool, 2 * WHOLE, NULL), NULL);
    OK(gpucache_pool_close(pool));
    CU_ASSERT(current_context() == own);
}

static void *use_without_a_context(void *stream) {
    gpucache_pool *pinned;
    void *block;
    OK(gpucache_malloc(&block, MIB, stream));
    OK(gpucache_record_stream(block, stream));
    OK(gpucache_record_stream(block, NULL));
    OK(gpucache_free(block, NULL));
    OK(gpucache_stream_attach(stream));
    OK(gpucache_malloc(&block, MIB, stream));
    OK(gpucache_free(block, GPUCACHE_STREAM_ANY));
    OK(gpucache_stream_detach(stream));
    OK(gpucache_pool_open(&pinned, "pinned", NULL));
    free_block(pinned, new_block(pinned, MIB, NULL), stream);
    OK(gpucache_pool_close(pinned));
    CU_ASSERT(!current_context());
    return NULL;
}

static void a_new_thread_makes_no_context_on_gpu_0(void) {
    OK(cudaDeviceReset());
    if (cudaSetDevice(1) != cudaSuccess)
        skip("needs two GPUs");
    ON_ANOTHER_THREAD(use_without_a_context, new_stream());
    CU_ASSERT(!primary_is_active(0));
}

static void the_runtimes_last_error_is_left_alone(void) {
    gpucache_pool *pool = new_pool(NULL);
    void *block;
    need_capacity();
    CHECK_EQ(cudaSetDevice(-1), cudaErrorInvalidDevice);
    CHECK_EQ(gpucache_pool_alloc(pool, &block, 2 * CAPACITY, NULL), -ENOMEM);
    CHECK_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
}

static const struct test tests[] = {
    TEST(a_fence_waits_for_the_contexts_own_legacy_stream),
    TEST(a_segment_stays_while_its_kernel_runs),
    TEST(a_context_fence_covers_every_context),
    TEST(each_context_has_its_own_blocks),
    TEST(a_stream_of_another_context_can_free),
    TEST(pools_outlive_a_destroyed_context),
    TEST(mapping_leaves_the_context_as_found),
    TEST(a_new_thread_makes_no_context_on_gpu_0),
    TEST(the_runtimes_last_error_is_left_alone),
};
API_TESTS_MAIN("own contexts", tests, ON_GPU | ON_TWO_GPUS)
