/* A thread that owns its arena skips most checks of a hit. All that they guard must still hold. */
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/src/base/lock.h"
#include "tests/api/device.h"

enum { SIZE = 4096 };

static gpucache_pool *pool;
static cudaStream_t stream;
static bool is_default;

static int try_allocate(void **block, size_t size) {
    return is_default ? gpucache_malloc(block, size, stream)
                      : gpucache_pool_alloc(pool, block, size, stream);
}

static void *allocate(size_t size) {
    void *block;
    OK(try_allocate(&block, size));
    return block;
}

static int try_free(void *block) {
    return is_default ? gpucache_free(block, stream) : gpucache_pool_free(pool, block, stream);
}

static void become_owner(void) {
    OK(try_free(allocate(SIZE)));
    const long commands = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);
    if (commands < 0 || !(commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED))
        skip("the kernel has no membarrier()");
    AWAIT(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0);
    for (int i = 0; i < 2 * LOCK_STREAK; i++)
        OK(try_free(allocate(SIZE)));
}

static void own_the_default_pool(void) {
    is_default = true;
    OK(gpucache_set_default_options("idle_ms=never"));
    OK(gpucache_default_pool(&pool));
    stream = new_attached_stream();
    become_owner();
}

static void own_a_pool(const char *options) {
    pool = new_pool(options);
    stream = new_attached_stream();
    become_owner();
}

static void bad_calls_are_refused(void) {
    own_a_pool("max_alloc=4000001");
    void *block = allocate(SIZE), *rare = allocate(4000001);
    CHECK_EQ(try_free(NULL), 0);
    OK(try_free(rare));
    CHECK_EQ(try_free(rare), -EINVAL);
    CHECK_EQ(try_free((char *)block + 256), -EINVAL);
    OK(try_free(block));
    CHECK_EQ(try_free(block), -EINVAL);
    OK(try_free(allocate(4000001)));
    CHECK_EQ(try_allocate(&block, 4000002), -E2BIG);
    CHECK_EQ(try_allocate(NULL, SIZE), -EINVAL);
    CU_ASSERT(!allocate(0));
    CHECK_EQ(stats_of(pool).blocks, 0);
}

static void the_newest_block_is_freed_once_whichever_way(void) {
    own_a_pool(NULL);
    void *block = allocate(SIZE);
    OK(gpucache_pool_free_after(pool, block, stream, NULL, 0));
    CHECK_EQ(try_free(block), -EINVAL);
    CHECK_EQ(stats_of(pool).live, 0);
}

static void a_recorded_use_is_waited_for(void) {
    cudaStream_t other = new_attached_stream();
    own_the_default_pool();
    void *block = allocate(SIZE);
    keep_busy(block, SIZE, other);
    OK(gpucache_record_stream(block, other));
    OK(try_free(block));
    CU_ASSERT(overwritten_block(pool, SIZE, stream) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void a_free_on_another_stream_stays_there(void) {
    cudaStream_t other = new_attached_stream();
    own_a_pool(NULL);
    void *block = allocate(SIZE);
    keep_busy(block, SIZE, other);
    free_block(pool, block, other);
    CU_ASSERT(overwritten_block(pool, SIZE, stream) != block);
    open_gates();
    CHECK_EQ(mismatches(), 0);
}

static void *detach(void *unused) {
    OK(gpucache_stream_detach(stream));
    return unused;
}

static void a_detach_on_another_thread_is_noticed(void) {
    const struct cudasim *simulator = need_simulator();
    own_the_default_pool();
    void *block = allocate(SIZE);
    ON_ANOTHER_THREAD(detach, NULL);
    const uint64_t records = simulator->calls("cudaEventRecord");
    OK(try_free(block));
    CHECK_EQ(simulator->calls("cudaEventRecord"), records + 1);
}

static void count_call(const struct gpucache_usage *usage, void *calls) {
    (void)usage;
    ++*(int *)calls;
}

static void a_new_callback_sees_the_next_call(void) {
    static int calls;
    own_a_pool(NULL);
    OK(gpucache_pool_set_callback(pool, count_call, &calls));
    OK(try_free(allocate(SIZE)));
    CHECK_EQ(calls, 2);
}

static void a_closed_pool_is_noticed(void) {
    own_a_pool(NULL);
    OK(gpucache_pool_close(pool));
    void *block;
    CHECK_EQ(try_allocate(&block, SIZE), -EINVAL);
}

static void sizes_round_by_the_policy(void) {
    own_a_pool("policy=linear,block_size=128,initial_size=16MiB");
    OK(try_free(allocate(256)));
    OK(try_free(allocate(256)));
    allocate(100);
    CHECK_EQ(stats_of(pool).live, 128);
}

static void a_peak_is_seen_in_a_binned_block(void) {
    own_a_pool(NULL);
    OK(gpucache_pool_reset_peaks(pool));
    OK(try_free(allocate(SIZE - 2)));
    OK(try_free(allocate(SIZE - 1)));
    const struct gpucache_stats stats = stats_of(pool);
    CU_ASSERT(stats.peak_live == SIZE && stats.peak_requested == SIZE - 1 && stats.requested == 0);
}

static const struct test tests[] = {
    TEST(bad_calls_are_refused),
    TEST(the_newest_block_is_freed_once_whichever_way),
    TEST(a_recorded_use_is_waited_for),
    TEST(a_free_on_another_stream_stays_there),
    TEST(a_detach_on_another_thread_is_noticed),
    TEST(a_new_callback_sees_the_next_call),
    TEST(a_closed_pool_is_noticed),
    TEST(sizes_round_by_the_policy),
    TEST(a_peak_is_seen_in_a_binned_block),
};
API_TESTS_MAIN("owner", tests, ON_GPU)
