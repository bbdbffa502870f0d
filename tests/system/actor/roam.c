/* The actor's part in the chaos test: blocks, waits and buffers, with the daemon coming and going.
 * It may be killed at any moment, so it exits as soon as it has found a wrong byte. */
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "common/macros.h"
#include "tests/support/runner.h"
#include "tests/system/actor/actor.h"
#include "tests/system/actor/roam.h"

enum { ROAM_BLOCKS = 3, STRIDES_MAX = 24 * MIB / PATTERN_STRIDE, NAMES = 4, REST_US_MAX = 20000 };

static uint64_t dice;
static struct roam_holding *holding;

static bool one_in(unsigned count) {
    return test_random(&dice, count) == 0;
}

static bool is_refusal(int r) {
    return r == -ENOMEM || r == -EDQUOT || r == -EDEADLK || r == -ENODEV;
}

static int give_up(struct block *block) {
    holding->bytes -= block->address ? (unsigned)block->size : 0;
    holding->frees++;
    return block_free(block);
}

static int free_all(void) {
    int r = 0;
    for (size_t i = 0; i < ROAM_BLOCKS && r == 0; i++)
        r = give_up(&actor.blocks[i]);
    return r ? r : buffer_close();
}

static int use_a_block(struct roam_counts *counts) {
    struct block *block = &actor.blocks[test_random(&dice, ROAM_BLOCKS)];
    if (block->address)
        return give_up(block);
    const size_t size = one_in(3) ? 1 + test_random(&dice, 32 << 10)
                                  : (1 + test_random(&dice, STRIDES_MAX)) * PATTERN_STRIDE;
    const int r = block_allocate(block, size);
    counts->blocks += r == 0;
    holding->bytes += r == 0 ? (unsigned)size : 0;
    return r;
}

static int use_a_buffer(struct roam_counts *counts) {
    static const char *const options[] = {"wait_ms=50", "wait_ms=50,evictable=on",
                                          "wait_ms=50,ttl_ms=200"};
    const char name[] = {(char)('a' + test_random(&dice, NAMES)), '\0'};
    int r;
    if (one_in(4)) {
        r = gpucache_buffer_remove(actor.memory, name, NULL);
    } else if ((r = buffer_acquire(name, (3 + test_random(&dice, 4)) * MIB,
                                   options[test_random(&dice, LENGTH(options))])) == 0) {
        counts->opened++;
    } else if (r == 1) {
        sleep_us((long)test_random(&dice, REST_US_MAX)); /* to be killed with half of it written */
        counts->published += (r = buffer_publish()) == 0;
    }
    return r == -ENOENT || r == -ETIMEDOUT ? buffer_close() : r;
}

static int step(struct roam_counts *counts) {
    actor.engine->wander(test_random(&dice, UINT32_MAX));
    const int r = one_in(16)  ? gpucache_pool_trim(actor.pool)
                  : one_in(4) ? use_a_buffer(counts)
                              : use_a_block(counts);
    counts->refusals += is_refusal(r);
    return is_refusal(r) ? free_all() : r;
}

static bool is_called_back(void) {
    const int rest_ms = (int)test_random(&dice, REST_US_MAX / 1000);
    return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, rest_ms) > 0;
}

static long long roam(const struct words *words) {
    struct roam_counts *counts = roam_counts_map();
    if (!counts)
        actor_fail("roam", "cannot map " ROAM_COUNTS_FILE);
    dice = (uint64_t)words->number[0];
    holding = &counts->holdings[words->number[1]];
    actor_answer(0);
    while (!is_called_back()) {
        if (step(counts) < 0)
            actor_fail("roam", gpucache_last_error());
        if (one_in(4) && blocks_check() > 0)
            actor_fail("corruption", "a block or a buffer has a wrong byte");
    }
    return free_all();
}

const struct command roam_commands[] = {
    {"roam", roam}, /* SEED PLACE: answers at once, and again when there is more input or none */
    {0},
};
