/* A seeded workload that keeps segments moving between processes. */
#include <errno.h>

#include "common/bytes.h"
#include "tests/support/runner.h"
#include "tests/system/actor/actor.h"

enum { CHURN_BLOCKS = 6, STRIDES_MAX = 24 * MIB / PATTERN_STRIDE };

static size_t random_size(uint64_t *state) {
    static const size_t usual[] = {4 * MIB, 18 * MIB, 20 * MIB};
    switch (test_random(state, 3)) {
    case 0:
        return 1 + test_random(state, 32 << 10);
    case 1: /* these pass between processes as they are */
        return usual[test_random(state, sizeof usual / sizeof *usual)];
    default:
        return (1 + test_random(state, STRIDES_MAX)) * PATTERN_STRIDE;
    }
}

static int free_all(void) {
    int r = 0;
    for (size_t i = 0; i < CHURN_BLOCKS && r == 0; i++)
        r = block_free(&actor.blocks[i]);
    return r;
}

static long long churn(const struct words *words) {
    uint64_t state = (uint64_t)words->number[0];
    long long allocations = 0;
    for (long long step = 0; step != words->number[1]; step++) {
        actor.engine->wander(test_random(&state, UINT32_MAX));
        struct block *block = &actor.blocks[test_random(&state, CHURN_BLOCKS)];
        int r;
        if (test_random(&state, 16) == 0)
            r = gpucache_pool_trim(actor.pool);
        else if (block->address)
            r = block_free(block);
        else if ((r = block_allocate(block, random_size(&state))) == 0)
            allocations++;
        else if (r == -ENOMEM)
            r = free_all();
        if (r < 0)
            return r;
    }
    const int r = free_all();
    return r < 0 ? r : allocations;
}

const struct command churn_commands[] = {
    {"churn", churn}, /* SEED STEPS, or -1 for ever: gives the allocations that succeeded */
    {0},
};
