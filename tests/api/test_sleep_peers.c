/* Sleep on two GPUs at once. */
#include "tests/api/contents.h"
#include "tests/api/node.h"

static void a_peer_can_reach_a_block_again(void) {
    gpucache_pool *pools[2];
    char *blocks[2];
    for (int i = 0; i < 2; i++) {
        OK(gpucache_pool_open(&pools[i], i ? "cuda:1" : "cuda:0", "swap=on"));
        OK(cudaSetDevice(i));
        fill(blocks[i] = new_block(pools[i], WHOLE, NULL), WHOLE, 7, NULL);
    }
    for (int i = 0; i < 2; i++)
        OK(gpucache_pool_sleep(pools[i]));
    OK(node_set_asleep(true));
    CHECK_EQ(device_bytes() + need_simulator()->bytes_in_use(1), 0);
    for (int i = 0; i < 2; i++) {
        OK(gpucache_pool_wake(pools[i]));
        OK(cudaSetDevice(1 - i));
        verify(blocks[i], WHOLE, 7, NULL);
        CHECK_EQ(mismatches(), 0);
    }
}

static const struct test tests[] = {
    TEST(a_peer_can_reach_a_block_again),
};

API_TESTS_MAIN("sleep_peers", tests, ON_TWO_GPUS | NEEDS_DAEMON)
