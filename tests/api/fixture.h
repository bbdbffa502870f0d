/* Runs tests of the public interface. Each runs in a new process, once with daemon=off and once
 * against a daemon of its own, and fails if the simulator saw a violation. A run is named as in
 * "trim_keeps_live_blocks/gpu/daemon", and such names can be given as arguments. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>

#include "client/include/gpucache.h"
#include "common/bytes.h"
#include "common/macros.h"
#include "tests/support/runner.h"
#include "tests/support/sandbox.h"

/* Where a file's tests run. A build without CUDA has only the first. The last leaves out the
 * runs with daemon=off. */
enum { ON_HOST = 1, ON_GPU = 2, ON_TWO_GPUS = 4, NEEDS_DAEMON = 8 };

int api_tests_run(const char *suite, const struct test *tests, size_t count, unsigned places,
                  int argc, char **argv);
/* Before that: one more setting for each daemon, such as "pinned.capacity=2GiB". */
void api_tests_set_daemon(const char *setting);
#define API_TESTS_MAIN(suite, tests, places)                                                       \
    int main(int argc, char **argv) {                                                              \
        return api_tests_run(suite, tests, LENGTH(tests), places, argc, argv);                     \
    }

/* Of each memory of the daemon's, and of each simulated device. */
#define CAPACITY (256 * MIB)
/* A block of this size has a segment to itself, and fills it. */
#define WHOLE (20 * MIB)

bool on_host(void);
bool with_daemon(void);
/* Ends the test, and its process, as skipped. */
_Noreturn void skip(const char *why);
/* Skips unless the memory ends at CAPACITY. */
void need_capacity(void);
/* Options for a pool that must keep the whole memory when it is idle. */
#define KEEP_ALL "max_cached_fraction=0"

/* These end the test if they fail. Unlike CUnit's assertions they work on any thread. */
#define OK(call) expect_zero((int)(call), #call, __FILE__, __LINE__)
#define MUST(condition) ((condition) ? (void)0 : fail_now(#condition, __FILE__, __LINE__))
void expect_zero(int result, const char *what, const char *file, int line);
_Noreturn void fail_now(const char *what, const char *file, int line);

/* The call fails with this code, and the last error has these words. */
#define CHECK_FAILS(call, code, words)                                                             \
    do {                                                                                           \
        CHECK_EQ(call, code);                                                                      \
        CHECK_HAS(gpucache_last_error(), words);                                                   \
    } while (0)

/* "host" or "cuda:0". */
const char *memory_name(void);
/* On that memory. No segment decays unless `options`, which may be NULL, sets idle_ms. */
gpucache_pool *new_pool(const char *options);
char *new_block(gpucache_pool *pool, size_t size, gpucache_stream stream);
void free_block(gpucache_pool *pool, void *block, gpucache_stream stream);
struct gpucache_stats stats_of(gpucache_pool *pool);
bool stats_are(gpucache_pool *pool, const struct gpucache_stats *expected);
bool overlap(const void *a, size_t a_size, const void *b, size_t b_size);

/* After sandbox_daemon_stop(), starts the next one. */
void start_daemon(void);
/* Before the first pool: replaces the daemon, if there is one, by one with this setting too. */
void restart_daemon_with(const char *setting);
/* The test's alarm ends a wait for what never comes. */
#define AWAIT(condition)                                                                           \
    while (!(condition))                                                                           \
    pause_briefly()
void pause_briefly(void);

pthread_t start_thread(void *(*run)(void *), void *argument);
void *join_thread(pthread_t thread);
#define ON_ANOTHER_THREAD(run, argument) join_thread(start_thread(run, argument))
