/* Runs worlds of consecutive seeds. TEST_SCALE=100 runs a hundred times as many, TEST_SEED names
 * the first, and TEST_TRACE=1 runs only that one and prints its messages. */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/simulation/world.h"

enum { FULL_RUNS = 500, ROUNDS = 2, ROUND_STEPS = 1000 };
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { RUNS = FULL_RUNS / 10 };
#else
enum { RUNS = FULL_RUNS };
#endif

static void run(uint64_t seed) {
    world_begin(seed);
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (unsigned step = 0; step < ROUND_STEPS; step++)
            world_step();
        world_drain();
    }
    world_end();
}

static void report(const char *name, unsigned long count, bool is_needed) {
    printf("%10lu %s\n", count, name);
    test_check_eq(count > 0 || !is_needed, true, name, __FILE__, __LINE__);
}

static void any_order_of_events_keeps_every_promise(void) {
    const uint64_t seed = test_seed(), runs = getenv("TEST_TRACE") ? 1 : RUNS * test_scale();
    for (uint64_t i = 0; i < runs; i++)
        run(seed + i);
    report("steps", runs * ROUNDS * ROUND_STEPS, true);
#define REPORT(name) report(#name, seen.name, runs >= FULL_RUNS);
    if (!getenv("TEST_TRACE")) {
        HAPPENINGS(REPORT)
    }
}

static const struct test tests[] = {TEST(any_order_of_events_keeps_every_promise)};
TESTS_MAIN("simulation", tests)
