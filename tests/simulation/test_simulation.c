/* Runs worlds of consecutive seeds. TEST_SCALE=100 runs a hundred times as many, TEST_SEED names
 * the first, and TEST_TRACE=1 runs only that one and prints what happens. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "tests/simulation/world.h"

enum { FULL_RUNS = 250, ROUNDS = 2, ROUND_STEPS = 1000 };
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
enum { RUNS = FULL_RUNS / 10 };
#else
enum { RUNS = FULL_RUNS };
#endif

static void on_crash(int number) {
    world_print_seed(); /* NOLINT(bugprone-signal-handler): the test has failed already */
    signal(number, SIG_DFL);
    raise(number);
}

static void print_seed_on_crash(void) {
    signal(SIGABRT, on_crash);
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_set_death_callback(world_print_seed);
#else
    signal(SIGSEGV, on_crash);
#endif
}

/* Returns a digest of what happened. */
static uint64_t run(uint64_t seed) {
    print_seed_on_crash();
    world_begin(seed);
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (unsigned step = 0; step < ROUND_STEPS; step++)
            world_step();
        world_drain();
    }
    world_end();
    return world.digest ^ world.random;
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

/* It fails if the library has found a clock or a source of chance that guest/ does not replace. */
static void a_seed_replays_exactly(void) {
    enum { SEEDS = 4 };
    const uint64_t seed = test_seed();
    uint64_t digests[SEEDS];
    for (unsigned i = 0; i < SEEDS; i++)
        digests[i] = run(seed + i);
    for (unsigned i = SEEDS; i-- > 0;)
        CHECK_EQ(run(seed + i), digests[i]);
    CU_ASSERT(digests[0] != digests[1]);
}

static const struct test tests[] = {TEST(any_order_of_events_keeps_every_promise),
                                    TEST(a_seed_replays_exactly)};
TESTS_MAIN("simulation", tests)
