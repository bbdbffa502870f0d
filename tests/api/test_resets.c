/* After cudaDeviceReset() the library touches nothing old, and its pools work again. */
#include <stdlib.h>
#include <string.h>

#include "tests/api/contexts.h"
#include "tests/api/node.h"

/* The fixture's own memory does not outlive a reset, so these tests do without it. */
static void check_usable(void *block, size_t size, cudaStream_t stream) {
    char byte = 0;
    for (size_t end = size; end > 0; end = excess(end, MIB)) /* some of each page */
        OK(cudaMemsetAsync((char *)block + end - 1, 7, 1, stream));
    OK(cudaMemcpyAsync(&byte, (char *)block + size - 1, 1, cudaMemcpyDefault, stream));
    OK(cudaStreamSynchronize(stream));
    CHECK_EQ(byte, 7);
}

static void reset(void) {
    OK(cudaDeviceSynchronize());
    OK(cudaDeviceReset());
}

/* Long enough for the later rounds to be hits. */
static void run_phase(gpucache_pool *pool, cudaStream_t stream) {
    for (int i = 0; i < 4; i++) {
        char *large = new_block(pool, WHOLE, stream), *small = new_block(pool, 1000, stream);
        check_usable(large, WHOLE, stream);
        check_usable(small, 1000, stream);
        free_block(pool, small, stream);
        free_block(pool, large, stream);
    }
}

static void await_no_memory(void) {
    AWAIT(need_simulator()->bytes_in_use(0) == 0);
}

static void the_programs_own_memory_is_spared(void) {
    gpucache_pool *pool = new_pool("transport=local,idle_ms=200");
    run_phase(pool, NULL);
    reset();
    void *own[4];
    for (size_t i = 0; i < LENGTH(own); i++)
        OK(cudaMalloc(&own[i], i % 2 ? 2 * MIB : WHOLE));
    const uint64_t frees = need_simulator()->calls("cudaFree");
    OK(gpucache_pool_close(pool));
    CHECK_EQ(need_simulator()->calls("cudaFree"), frees);
    for (size_t i = 0; i < LENGTH(own); i++) {
        CU_ASSERT(!gpucache_has_address(own[i]));
        check_usable(own[i], 2 * MIB, NULL);
    }
}

static void run_phases(const char *options) {
    gpucache_pool *pool = new_pool(options);
    for (int phase = 0; phase < 6; phase++) {
        new_block(pool, 3 * MIB, NULL); /* which is never freed */
        run_phase(pool, phase < 2 ? NULL : phase < 4 ? new_stream() : cudaStreamPerThread);
        reset();
    }
    CHECK_EQ(stats_of(pool).live, 0);
    CHECK_EQ(stats_of(pool).leased, 0);
    await_no_memory();
}

static void phases_work_under_each_kind_of_pool(void) {
    static const char *const kinds[] = {NULL,           "transport=vmm", "transport=local",
                                        "policy=paged", "policy=bins",   "poison=on,guard=on"};
    for (size_t i = 0; i < LENGTH(kinds); i++)
        run_phases(kinds[i]);
}

static void hit_after_a_reset(cudaStream_t (*make_stream)(void)) {
    for (int phase = 0; phase < 3; phase++) {
        cudaStream_t stream = make_stream();
        for (int i = 0; i < 12; i++) {
            void *block;
            OK(gpucache_malloc(&block, MIB, stream));
            check_usable(block, MIB, stream);
            OK(gpucache_free(block, stream));
        }
        reset();
    }
}

static cudaStream_t legacy(void) {
    return NULL;
}

static cudaStream_t per_thread(void) {
    return cudaStreamPerThread;
}

static cudaStream_t attached_legacy(void) {
    OK(gpucache_stream_attach(NULL));
    return NULL;
}

static void no_hit_gives_an_old_block(void) {
    hit_after_a_reset(legacy);
    hit_after_a_reset(per_thread);
    hit_after_a_reset(new_stream);
}

static void attaching_again_is_enough(void) {
    hit_after_a_reset(new_attached_stream);
    hit_after_a_reset(attached_legacy);
}

static void late_frees_and_detaches_succeed(void) {
    gpucache_pool *pool = new_pool(NULL);
    cudaStream_t stream = new_attached_stream();
    char *block = new_block(pool, WHOLE, stream);
    reset();
    OK(gpucache_stream_detach(stream));
    free_block(pool, block, NULL);
    CHECK_FAILS(gpucache_pool_free(pool, block, NULL), -EINVAL, "not a live block");
    OK(gpucache_pool_trim(pool));
    OK(gpucache_pool_close(pool));
    CU_ASSERT(!primary_is_active(0));
}

static void the_daemon_hears_without_a_call(void) {
    if (!with_daemon())
        skip("needs a daemon");
    gpucache_pool *pool = new_pool(NULL);
    new_block(pool, WHOLE, NULL);
    run_phase(pool, NULL);
    reset();
    AWAIT(node_now().reserved == 0);
    await_no_memory();
    CU_ASSERT(!primary_is_active(0));
}

static void a_segment_kept_open_is_opened_again(void) {
    if (!with_daemon())
        skip("needs a daemon");
    gpucache_pool *pool = new_pool("idle_ms=0");
    for (int phase = 0; phase < 3; phase++) {
        run_phase(pool, NULL);
        AWAIT(node_now().own_leased == 0);
        reset();
    }
}

static void pinned_memory_is_registered_again(void) {
    gpucache_pool *pool;
    struct cudaPointerAttributes attributes;
    OK(gpucache_pool_open(&pool, "pinned", NULL));
    char *kept = new_block(pool, MIB, NULL);
    run_phase(pool, new_stream());
    memset(kept, 3, MIB);
    reset();
    OK(cudaPointerGetAttributes(&attributes, new_block(pool, WHOLE, NULL)));
    CHECK_EQ(attributes.type, cudaMemoryTypeHost);
    CHECK_EQ(kept[MIB - 1], 3);
    reset();
    free_block(pool, kept, NULL);
    OK(gpucache_pool_close(pool));
    CU_ASSERT(!primary_is_active(0));
}

static void *custom_allocate(size_t size, void *unused) {
    void *address = NULL;
    (void)unused;
    cudaMalloc(&address, size);
    return address;
}

static void custom_free(void *address, size_t size, void *frees) {
    (void)size;
    ++*(int *)frees;
    cudaFree(address);
}

static void a_custom_source_is_not_given_old_addresses(void) {
    static int frees;
    const struct gpucache_source source = {.size = sizeof source,
                                           .memory = "cuda:0",
                                           .allocate = custom_allocate,
                                           .free = custom_free,
                                           .context = &frees};
    gpucache_pool *pool;
    OK(gpucache_pool_open_custom(&pool, &source, NULL));
    run_phase(pool, NULL);
    reset();
    OK(gpucache_pool_close(pool));
    CHECK_EQ(frees, 0);
}

static void another_gpu_keeps_its_blocks(void) {
    int count;
    void *kept;
    OK(cudaGetDeviceCount(&count));
    if (count < 2)
        skip("needs two GPUs");
    gpucache_pool *pool = new_pool("transport=ipc");
    run_phase(pool, NULL);
    OK(cudaSetDevice(1));
    OK(gpucache_malloc(&kept, MIB, NULL));
    OK(cudaSetDevice(0));
    reset();
    run_phase(pool, NULL);
    OK(cudaSetDevice(1));
    check_usable(kept, MIB, NULL);
    OK(gpucache_free(kept, NULL));
    reset();
    OK(cudaSetDevice(0));
    run_phase(pool, NULL);
    OK(gpucache_pool_close(pool));
}

static const struct test tests[] = {
    TEST(the_programs_own_memory_is_spared),
    TEST(phases_work_under_each_kind_of_pool),
    TEST(no_hit_gives_an_old_block),
    TEST(attaching_again_is_enough),
    TEST(late_frees_and_detaches_succeed),
    TEST(the_daemon_hears_without_a_call),
    TEST(a_segment_kept_open_is_opened_again),
    TEST(pinned_memory_is_registered_again),
    TEST(a_custom_source_is_not_given_old_addresses),
    TEST(another_gpu_keeps_its_blocks),
};
API_TESTS_MAIN("resets", tests, ON_GPU | ON_TWO_GPUS)
