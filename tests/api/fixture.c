#include "tests/api/fixture.h"

#include <CUnit/TestRun.h>
#include <inttypes.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/cudasim/cudasim.h"
#if WITH_CUDA
#include "tests/api/device.h"
#endif

enum { TIMEOUT_S = 120, RUNS_MAX = 256, TEXT_BYTES = 4096 };

struct run {
    char name[128];
    void (*body)(void);
    unsigned place;
    bool with_daemon;
};

static struct run runs[RUNS_MAX];
static const struct run *current;
static char folder[PATH_MAX];
static const char *daemon_setting;
static char *skip_reason; /* shared with the test's process */

#ifdef __SANITIZE_THREAD__
/* A forked child starts the library's threads anew. */
const char *__tsan_default_options(void);
__attribute__((visibility("default"))) const char *__tsan_default_options(void) {
    return "die_after_fork=0";
}
#endif

/* ---- For tests ---- */

bool on_host(void) {
    return current->place == ON_HOST;
}

bool with_daemon(void) {
    return current->with_daemon;
}

void skip(const char *why) {
    snprintf(skip_reason, TEXT_BYTES, "%s", why);
    exit(CU_get_number_of_failure_records() ? EXIT_FAILURE : EXIT_SUCCESS);
}

void need_capacity(void) {
    if (!with_daemon() && (on_host() || !cudasim()))
        skip("only a daemon or the simulator can make the memory small");
}

static void print_failures(void) {
    for (CU_pFailureRecord f = CU_get_failure_list(); f; f = f->pNext)
        printf("  %s:%u: %s\n", f->strFileName, f->uiLineNumber, f->strCondition);
}

void fail_now(const char *what, const char *file, int line) {
    print_failures();
    printf("  %s:%d: %s (last error: %s)\n", file, line, what, gpucache_last_error());
    sandbox_empty();
    rmdir(folder);
    _exit(EXIT_FAILURE);
}

void expect_zero(int result, const char *what, const char *file, int line) {
    if (result == 0)
        return;
    char text[512];
    snprintf(text, sizeof text, "%s gave %d", what, result);
    fail_now(text, file, line);
}

const char *memory_name(void) {
    return on_host() ? "host" : "cuda:0";
}

gpucache_pool *new_pool(const char *options) {
    gpucache_pool *pool;
    OK(gpucache_pool_open(&pool, memory_name(), options));
    return pool;
}

char *new_block(gpucache_pool *pool, size_t size, gpucache_stream stream) {
    void *block;
    OK(gpucache_pool_alloc(pool, &block, size, stream));
    MUST(block && (uintptr_t)block % 256 == 0);
    return block;
}

void free_block(gpucache_pool *pool, void *block, gpucache_stream stream) {
    OK(gpucache_pool_free(pool, block, stream));
}

struct gpucache_stats stats_of(gpucache_pool *pool) {
    struct gpucache_stats stats = {.size = sizeof stats};
    OK(gpucache_pool_stats(pool, &stats));
    return stats;
}

bool stats_are(gpucache_pool *pool, const struct gpucache_stats *expected) {
    const struct gpucache_stats stats = stats_of(pool);
    return memcmp((const char *)&stats, (const char *)expected,
                  offsetof(struct gpucache_stats, efficiency)) == 0 &&
           stats.efficiency == expected->efficiency &&
           stats.efficiency_at_peak == expected->efficiency_at_peak;
}

bool overlap(const void *a, size_t a_size, const void *b, size_t b_size) {
    return (uintptr_t)a < (uintptr_t)b + b_size && (uintptr_t)b < (uintptr_t)a + a_size;
}

pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, argument));
    return thread;
}

void *join_thread(pthread_t thread) {
    void *result;
    OK(pthread_join(thread, &result));
    return result;
}

void start_daemon(void) {
    char capacity[48];
    snprintf(capacity, sizeof capacity, "capacity=%" PRIu64, CAPACITY);
    sandbox_daemon_start((const char *const[]){capacity, "headroom=0", daemon_setting, NULL});
}

void restart_daemon_with(const char *setting) {
    if (!with_daemon())
        return;
    MUST(sandbox_daemon_stop(SIGTERM) == 0);
    daemon_setting = setting;
    start_daemon();
}

void pause_briefly(void) {
    sleep_us(2000);
}

/* ---- Running one. The test's process has the sandbox; this one never starts CUDA or the library,
 * so it can fork. ---- */

static void set_environment(void) {
    char devices[48];
    snprintf(devices, sizeof devices, "%" PRIu64 ",%" PRIu64, CAPACITY / MIB, CAPACITY / MIB);
    setenv("CUDASIM_DEVICES", devices, 1);
    setenv("CUDASIM_DIR", folder, 1);
    if (cudasim())
        setenv("CUDA_VISIBLE_DEVICES", current->place == ON_TWO_GPUS ? "0,1" : "0", 1);
    setenv("GPUCACHE_OPTIONS",
           with_daemon() ? "daemon=require,idle_ms=3600000" : "daemon=off,idle_ms=3600000", 1);
}

/* It runs after the library's exit handler, and before the sandbox is removed. */
static void check_at_exit(void) {
    MUST(sandbox_daemon_stop(SIGTERM) == 0);
    MUST(!*sandbox_read("violations"));
}

static _Noreturn void run_body(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(TIMEOUT_S);
    /* A failed REQUIRE must end this process, not go on to the next test. */
    static jmp_buf abandoned;
    CU_get_current_test()->pJumpBuf = &abandoned;
    if (setjmp(abandoned) != 0)
        fail_now("the test was abandoned", __FILE__, __LINE__);
    sandbox_enter();
    MUST(getcwd(folder, sizeof folder));
    atexit(check_at_exit);
    set_environment();
    if (with_daemon())
        start_daemon();
#if WITH_CUDA
    if (!on_host())
        devices_prepare(current->place == ON_TWO_GPUS ? 2 : 1);
#endif
    const unsigned asserts_before = CU_get_number_of_asserts();
    current->body();
    if (CU_get_number_of_asserts() == asserts_before)
        fail_now("the test asserts nothing", __FILE__, __LINE__);
    print_failures();
    exit(CU_get_number_of_failure_records() ? EXIT_FAILURE : EXIT_SUCCESS);
}

static void run_current(void) {
    for (current = runs; strcmp(current->name, CU_get_current_test()->pName) != 0;)
        current++;
    skip_reason[0] = '\0';
    const pid_t test = fork();
    REQUIRE(test >= 0);
    if (test == 0)
        run_body();
    CHECK_EQ(sandbox_wait(test), 0);
    if (skip_reason[0])
        test_skip(skip_reason);
}

void api_tests_set_daemon(const char *setting) {
    daemon_setting = setting;
}

int api_tests_run(const char *suite, const struct test *tests, size_t count, unsigned places,
                  int argc, char **argv) {
    static const char *const place_names[] = {"host", "gpu", "gpus"};
    static struct test table[RUNS_MAX];
    skip_reason = mmap(NULL, TEXT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    MUST(skip_reason != MAP_FAILED);
    places &= WITH_CUDA ? places : ON_HOST | NEEDS_DAEMON;
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        for (unsigned variant = 0; variant < 2 * LENGTH(place_names); variant++) {
            const unsigned place = 1U << variant / 2;
            if (!(places & place) || (places & NEEDS_DAEMON && variant % 2 == 0))
                continue;
            MUST(total < RUNS_MAX);
            struct run *run = &runs[total];
            *run = (struct run){.body = tests[i].run, .place = place, .with_daemon = variant % 2};
            snprintf(run->name, sizeof run->name, "%s/%s/%s", tests[i].name,
                     place_names[variant / 2], run->with_daemon ? "daemon" : "off");
            table[total++] = (struct test){run->name, run_current};
        }
    }
    return tests_run(suite, table, total, argc, argv);
}
