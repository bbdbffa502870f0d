/* Fails each allocation and each CUDA call of a scenario in turn. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/runner.h"
#include "tests/sweep/trial.h"

enum { SAMPLES = 6, OUT_OF_MEMORY = 2, ILLEGAL_ADDRESS = 700, UNKNOWN = 999 };

static bool passes(struct trial *trial, const struct fault *fault, const struct trial *clean) {
    const char *failure = trial_run(trial, fault, clean);
    if (failure) {
        printf("With SWEEP=%" PRIu64 ", %s.\n", fault->nth, failure);
        trial_show_logs();
    }
    CU_ASSERT(!failure);
    return !failure;
}

/* Threads make the count and the order of the calls vary a little from run to run. */
static void sweep(struct fault fault) {
    struct trial clean, trial;
    REQUIRE(passes(&clean, &fault, NULL));
    if (clean.was_noticed)
        trial_show_logs();
    REQUIRE(!clean.was_noticed && clean.calls > SAMPLES);

    const char *chosen = getenv("SWEEP");
    uint64_t random = test_seed() + (uint64_t)fault.cuda_error + fault.onwards;
    uint64_t step = clean.calls / SAMPLES / test_scale() + 1, last = clean.calls;
    fault.nth = 1 + test_random(&random, step);
    if (chosen) {
        const bool is_all = strcmp(chosen, "all") == 0;
        const char *dash = strchr(chosen, '-');
        step = 1;
        fault.nth = is_all ? 1 : strtoull(chosen, NULL, 10);
        last = is_all ? last : dash ? strtoull(dash + 1, NULL, 10) : fault.nth;
        REQUIRE(fault.nth > 0 && fault.nth <= last);
    }

    unsigned runs = 0, noticed = 0;
    for (; fault.nth <= last; fault.nth += step, runs++) {
        passes(&trial, &fault, &clean);
        noticed += trial.was_noticed;
    }
    printf("Failed %u of %" PRIu64 " calls; the program saw %u.\n", runs, clean.calls, noticed);
    /* A single failure may be absorbed, but these prove that the faults arrive. */
    CU_ASSERT(noticed > 0 || !fault.onwards || chosen);
}

#define SWEEP(name, victim, cuda_error, onwards)                                                   \
    static void name(void) {                                                                       \
        sweep((struct fault){victim, cuda_error, onwards, 0});                                     \
    }

SWEEP(library_malloc_once, LIBRARY, 0, false)
SWEEP(library_malloc_onwards, LIBRARY, 0, true)
SWEEP(library_cuda_once, LIBRARY, OUT_OF_MEMORY, false)
SWEEP(library_cuda_onwards, LIBRARY, ILLEGAL_ADDRESS, true)
SWEEP(daemon_malloc_once, DAEMON, 0, false)
SWEEP(daemon_malloc_onwards, DAEMON, 0, true)
SWEEP(daemon_cuda_once, DAEMON, OUT_OF_MEMORY, false)
SWEEP(daemon_cuda_onwards, DAEMON, UNKNOWN, true)
SWEEP(daemon_cuda_sticky, DAEMON, ILLEGAL_ADDRESS, false)

static const struct test tests[] = {
    TEST(library_malloc_once),  TEST(library_malloc_onwards), TEST(library_cuda_once),
    TEST(library_cuda_onwards), TEST(daemon_malloc_once),     TEST(daemon_malloc_onwards),
    TEST(daemon_cuda_once),     TEST(daemon_cuda_onwards),    TEST(daemon_cuda_sticky),
};
TESTS_MAIN("sweep", tests)
