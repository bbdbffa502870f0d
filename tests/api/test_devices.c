/* Two devices, and the CUDA state that a call must leave as it found. */
#include "tests/api/device.h"

static gpucache_pool *pool_on(const char *memory) {
    gpucache_pool *pool;
    OK(gpucache_pool_open(&pool, memory, NULL));
    return pool;
}

static gpucache_pool *default_pool(void) {
    gpucache_pool *pool;
    OK(gpucache_default_pool(&pool));
    return pool;
}

static int device_of(const void *block) {
    struct cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, block));
    return attributes.device;
}

static void malloc_follows_the_current_device(void) {
    for (int i = 0; i < 6; i++) {
        void *block;
        OK(cudaSetDevice(i % 2));
        OK(gpucache_malloc(&block, KIB, NULL));
        CHECK_EQ(device_of(block), i % 2);
        fill(block, KIB, 1, NULL);
        OK(gpucache_free(block, NULL));
        CHECK_EQ(stats_of(default_pool()).leases, 1);
    }
}

static void a_pool_stays_on_its_device(void) {
    gpucache_pool *named = pool_on("cuda:1"), *first = pool_on("cuda");
    OK(cudaSetDevice(1));
    gpucache_pool *second = pool_on("cuda");
    for (int i = 0; i < 4; i++) {
        OK(cudaSetDevice(i % 2));
        CHECK_EQ(device_of(new_block(named, WHOLE, NULL)), 1);
        CHECK_EQ(device_of(new_block(first, KIB, NULL)), 0);
        CHECK_EQ(device_of(new_block(second, KIB, NULL)), 1);
    }
    CHECK_FAILS(gpucache_pool_open(&named, "cuda:99", NULL), -ENODEV, "CUDA_VISIBLE_DEVICES");
}

static void check_free_from_other_device(cudaStream_t stream, cudaStream_t named_at_free) {
    void *block, *other_devices;
    OK(gpucache_malloc(&block, WHOLE, stream));
    keep_busy(block, WHOLE, stream);
    OK(cudaSetDevice(1));
    OK(gpucache_malloc(&other_devices, KIB, NULL));
    CHECK_EQ(gpucache_free(block, named_at_free), 0);
    OK(cudaSetDevice(0));
    cudaStream_t other = new_stream();
    CU_ASSERT(overwritten_block(default_pool(), WHOLE, other) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    OK(cudaSetDevice(1));
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(0));
    OK(cudaDeviceSynchronize()); /* a fence for both devices is an event that follows both */
    CHECK_EQ(overwritten_block(default_pool(), WHOLE, other), block);
}

static void a_free_is_fenced_with_any_device_current(void) {
    const cudaStream_t streams[] = {NULL, cudaStreamPerThread, new_stream(), new_attached_stream()};
    for (size_t i = 0; i < LENGTH(streams); i++)
        check_free_from_other_device(streams[i], streams[i]);
}

static void of_alloc_is_fenced_with_any_device_current(void) {
    const cudaStream_t streams[] = {NULL, cudaStreamPerThread, new_stream(), new_attached_stream()};
    for (size_t i = 0; i < LENGTH(streams); i++)
        check_free_from_other_device(streams[i], GPUCACHE_STREAM_OF_ALLOC);
}

/* With device 1 current, stream 0 may mean either device's. */
static void another_devices_default_stream_is_another_stream(void) {
    gpucache_pool *pool = new_pool(NULL);
    char *block = new_block(pool, WHOLE, NULL);
    keep_busy(block, WHOLE, NULL);
    free_block(pool, block, NULL);
    OK(cudaSetDevice(1));
    CU_ASSERT(new_block(pool, WHOLE, NULL) != block);

    block = new_block(pool, 30 * MIB, NULL);
    new_block(pool_on("cuda:1"), KIB, NULL);
    close_gate(NULL); /* as a peer copy from the block would be */
    free_block(pool, block, NULL);
    OK(cudaSetDevice(0));
    CU_ASSERT(new_block(pool, 30 * MIB, NULL) != block);
    open_gates();
}

static void each_device_has_its_own_capacity(void) {
    need_capacity();
    gpucache_pool *first = pool_on("cuda:0"), *second = pool_on("cuda:1");
    free_block(first, new_block(first, CAPACITY / 2, NULL), NULL);
    new_block(second, CAPACITY, NULL);
    void *block;
    CHECK_FAILS(gpucache_pool_alloc(second, &block, 1, NULL), -ENOMEM, "cuda:1");
    CHECK_EQ(stats_of(first).leased, CAPACITY / 2);
}

static void check_state(cudaError_t last_error) {
    int device;
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal;
    CHECK_EQ(cudaPeekAtLastError(), last_error);
    OK(cudaGetDevice(&device));
    CHECK_EQ(device, 1);
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    CHECK_EQ(mode, cudaStreamCaptureModeThreadLocal);
}

static void check_calls_leave_state(bool has_error) {
    cudaStream_t stream = new_stream();
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal;
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    OK(cudaSetDevice(1));
    const cudaError_t last_error = has_error ? cudaSetDevice(-1) : cudaSuccess;
    REQUIRE((last_error != cudaSuccess) == has_error);

    gpucache_pool *pool = pool_on("cuda:0");
    check_state(last_error);
    const cudaStream_t streams[] = {stream, NULL, cudaStreamPerThread, GPUCACHE_STREAM_ANY};
    for (size_t i = 0; i < LENGTH(streams); i++) {
        char *block = new_block(pool, WHOLE, streams[i]);
        check_state(last_error);
        free_block(pool, block, streams[i]);
        check_state(last_error);
    }
    OK(gpucache_stream_attach(stream));
    check_state(last_error);
    OK(gpucache_stream_detach(stream));
    check_state(last_error);
    OK(gpucache_pool_trim(pool));
    check_state(last_error);
    void *block;
    /* CUDA keeps only the latest error, and a failed cudaMalloc would replace the caller's. */
    if (!has_error)
        CHECK_EQ(gpucache_pool_alloc(pool, &block, BYTES_MAX, NULL), -ENOMEM);
    new_block(pool, KIB, stream);
    OK(gpucache_pool_close(pool));
    check_state(last_error);
}

static void calls_leave_the_device_the_mode_and_no_error(void) {
    check_calls_leave_state(false);
}

static void calls_leave_the_callers_error(void) {
    check_calls_leave_state(true);
}

/* The same block each time, last used on one device and next asked for on the other. */
static void pinned_memory_is_fenced_on_any_device(void) {
    gpucache_pool *pool = pool_on("pinned");
    cudaStream_t streams[6] = {NULL, NULL};
    for (int i = 2; i < 6; i++) {
        OK(cudaSetDevice(i % 2));
        streams[i] = i < 4 ? new_stream() : new_attached_stream();
    }
    char *block = new_block(pool, WHOLE, NULL);
    for (int i = 0; i < 6; i++) {
        cudaStream_t next = streams[(i + 1) % 6];
        OK(cudaSetDevice(i % 2));
        keep_busy(block, WHOLE, streams[i]);
        OK(cudaSetDevice(i < 2 ? i : (i + 1) % 2));
        free_block(pool, block, streams[i]);
        OK(cudaSetDevice((i + 1) % 2));
        CU_ASSERT(overwritten_block(pool, WHOLE, next) != block);
        open_gates();
        OK(cudaSetDevice(i % 2));
        CHECK_EQ(mismatches(), 0);
        OK(cudaSetDevice((i + 1) % 2));
        CHECK_EQ(new_block(pool, WHOLE, next), block);
    }
}

static void managed_memory_belongs_to_its_device(void) {
    CHECK_EQ(device_of(new_block(pool_on("managed:1"), KIB, NULL)), 1);
    CHECK_EQ(device_of(new_block(pool_on("managed"), KIB, NULL)), 0);
}

static void a_free_of_managed_memory_for_any_stream_waits_for_the_current_device(void) {
    gpucache_pool *pool = pool_on("managed:0");
    char *block = new_block(pool, WHOLE, NULL);
    OK(cudaSetDevice(1));
    cudaStream_t stream = new_stream();
    keep_busy(block, WHOLE, stream);
    const pthread_t opener = open_gates_soon();
    free_block(pool, block, GPUCACHE_STREAM_ANY);
    CHECK_EQ(cudaStreamQuery(stream), cudaSuccess);
    pthread_join(opener, NULL);
}

static void a_peer_reaches_vmm_memory(void) {
    need_simulator();
    if (!with_daemon())
        skip("only a daemon gives vmm memory");
    char *block = new_block(new_pool("transport=vmm"), WHOLE, GPUCACHE_STREAM_ANY);
    OK(cudaSetDevice(1));
    fill(block, WHOLE, 7, NULL);
    verify(block, WHOLE, 7, NULL);
    CHECK_EQ(mismatches(), 0);
}

static const struct test tests[] = {
    TEST(a_peer_reaches_vmm_memory),
    TEST(a_free_of_managed_memory_for_any_stream_waits_for_the_current_device),
    TEST(pinned_memory_is_fenced_on_any_device),
    TEST(managed_memory_belongs_to_its_device),
    TEST(malloc_follows_the_current_device),
    TEST(a_pool_stays_on_its_device),
    TEST(a_free_is_fenced_with_any_device_current),
    TEST(of_alloc_is_fenced_with_any_device_current),
    TEST(another_devices_default_stream_is_another_stream),
    TEST(each_device_has_its_own_capacity),
    TEST(calls_leave_the_device_the_mode_and_no_error),
    TEST(calls_leave_the_callers_error),
};
API_TESTS_MAIN("devices", tests, ON_TWO_GPUS)
