/* Pinned and managed memory, which the CPU touches too. */
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/api/device.h"

#define AS_PEER "--as-peer"

static gpucache_pool *pool_on(const char *memory, const char *options) {
    gpucache_pool *pool;
    OK(gpucache_pool_open(&pool, memory, options));
    return pool;
}

static enum cudaMemoryType type_of(const void *block) {
    struct cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, block));
    return attributes.type;
}

static void check_both_sides_reach(char *block) {
    fill(block, KIB, 0x11111111, NULL);
    OK(cudaDeviceSynchronize());
    CHECK_EQ(block[KIB - 1], 0x11);
    memset(block, 0x22, KIB);
    verify(block, KIB, 0x22222222, NULL);
    CHECK_EQ(mismatches(), 0);
}

static void pinned_memory_is_registered(void) {
    gpucache_pool *pool = pool_on("pinned", NULL);
    char *block = new_block(pool, KIB, NULL);
    CHECK_EQ(type_of(block), cudaMemoryTypeHost);
    CHECK_EQ(stats_of(pool).local, with_daemon() ? 0 : 2 * MIB);
    check_both_sides_reach(block);
    free_block(pool, block, NULL);
    OK(gpucache_pool_trim(pool));
    if (!with_daemon())
        CHECK_EQ(type_of(block), cudaMemoryTypeUnregistered);
}

static void a_failed_registration_leaves_nothing_behind(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = pool_on("pinned", NULL);
    void *block;
    simulator->fail("cudaHostRegister", 1, cudaErrorMemoryAllocation, true);
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, WHOLE, NULL), -ENOMEM, "cudaHostRegister");
    CHECK_EQ(stats_of(pool).leased, 0);
    simulator->fail("cudaHostRegister", 1, 0, false);
    block = new_block(pool, WHOLE, NULL);
    CHECK_EQ(type_of(block), cudaMemoryTypeHost);
    check_both_sides_reach(block);
}

/* No process can hand managed memory to another, so it never comes from the daemon. */
static void managed_memory_is_cached_locally(void) {
    gpucache_pool *pool = pool_on("managed:0", NULL);
    char *block = new_block(pool, WHOLE, NULL);
    CHECK_EQ(type_of(block), cudaMemoryTypeManaged);
    CHECK_EQ(stats_of(pool).local, WHOLE);
    check_both_sides_reach(block);
    free_block(pool, block, NULL);
    OK(cudaDeviceSynchronize());
    CHECK_EQ(new_block(pool, WHOLE, NULL), block);
    CHECK_EQ(type_of(new_block(pool_on("managed", NULL), 1, NULL)), cudaMemoryTypeManaged);
    CHECK_FAILS(gpucache_pool_open(&pool, "managed:99", NULL), -ENODEV, "CUDA_VISIBLE_DEVICES");
}

static void check_same_stream(const char *memory, cudaStream_t stream) {
    gpucache_pool *pool = pool_on(memory, NULL);
    char *block = fenced_block(pool, WHOLE, stream), *other = new_block(pool, WHOLE, stream);
    CU_ASSERT(other != block);
    memset(other, 0, KIB);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    CHECK_EQ(new_block(pool, WHOLE, stream), block);

    pool = pool_on(memory, "reuse_same_stream=on");
    block = fenced_block(pool, WHOLE, stream);
    CHECK_EQ(new_block(pool, WHOLE, stream), block);
    open_gates();
}

static void same_stream_reuse_is_off_by_default(void) {
    const cudaStream_t streams[] = {NULL, new_stream(), new_attached_stream()};
    for (size_t i = 0; i < LENGTH(streams); i++) {
        check_same_stream("pinned", streams[i]);
        check_same_stream("managed:0", streams[i]);
    }
}

/* A wait on the GPU would not hold the CPU back. */
static void the_cpu_waits_where_a_stream_would(void) {
    gpucache_pool *pool = pool_on("pinned", "max_fenced_bytes=0");
    cudaStream_t stream = new_attached_stream();
    const char *block = fenced_block(pool, WHOLE, stream);
    const pthread_t opener = open_gates_soon();
    char *next = new_block(pool, WHOLE, stream);
    CHECK_EQ(next, block);
    memset(next, 0, KIB);
    join_thread(opener);
    CHECK_EQ(mismatches(), 0);
}

static void a_large_pinned_block_wastes_little(void) {
    gpucache_pool *pool = pool_on("pinned", NULL);
    new_block(pool, GIB + 1, NULL);
    CU_ASSERT(stats_of(pool).leased > GIB && stats_of(pool).leased <= GIB + GIB / 100);
}

static int overwrite_as_peer(void) {
    gpucache_pool *pool = pool_on("pinned", "wait_ms=60s");
    char *block = new_block(pool, GIB, NULL);
    memset(block, 0, KIB);
    return type_of(block) == cudaMemoryTypeHost ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* There is room for one such segment, so the peer can only get ours. */
static void another_process_gets_it_only_after_the_kernel(void) {
    if (!with_daemon())
        skip("it needs a daemon");
    gpucache_pool *pool = pool_on("pinned", NULL);
    cudaStream_t stream = new_attached_stream();
    char *block = new_block(pool, GIB, stream);
    keep_busy(block, KIB, stream);
    free_block(pool, block, stream);

    char program[] = "/proc/self/exe", argument[] = AS_PEER;
    pid_t peer;
    int status;
    OK(posix_spawn(&peer, program, NULL, NULL, (char *[]){program, argument, NULL}, environ));
    while (stats_of(pool).leased > 0)
        sleep_us(1000);
    sleep_us(100000); /* a chance for the mistake to happen */
    CHECK_EQ(waitpid(peer, &status, WNOHANG), 0);
    open_gates();
    CHECK_EQ(mismatches(), 0);
    REQUIRE(waitpid(peer, &status, 0) == peer);
    CHECK_EQ(status, 0);
}

static const struct test tests[] = {
    TEST(pinned_memory_is_registered),
    TEST(a_failed_registration_leaves_nothing_behind),
    TEST(managed_memory_is_cached_locally),
    TEST(same_stream_reuse_is_off_by_default),
    TEST(the_cpu_waits_where_a_stream_would),
    TEST(a_large_pinned_block_wastes_little),
    TEST(another_process_gets_it_only_after_the_kernel),
};

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], AS_PEER) == 0)
        return overwrite_as_peer();
    api_tests_set_daemon("pinned.capacity=1.5GiB");
    return api_tests_run("kinds", tests, LENGTH(tests), ON_GPU, argc, argv);
}
