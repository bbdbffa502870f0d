/* The `trace` option. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/api/node.h"
#include "tests/api/output.h"
#include "tests/support/sandbox.h"

#define HEADER "Thread,Time,Action,Pointer,Size,Stream\n"

static gpucache_pool *traced_pool(const char *memory, const char *options) {
    gpucache_pool *pool;
    OK(gpucache_pool_open(&pool, memory,
                          text_of("trace=%s/use.csv,%s", scratch_folder(), options)));
    return pool;
}

static const char *own_memory(void) {
    return on_host() ? "host" : "cuda0";
}

static const char *trace_path(pid_t pid, const char *memory) {
    return text_of("%s/use.%d.%s.csv", scratch_folder(), pid, memory);
}

static const char *contents(const char *path) {
    static char text[1 << 20];
    FILE *file = fopen(path, "r");
    MUST(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

/* What `gpucachectl replay` says of this process's trace. */
static const char *replayed(void) {
    CHECK_EQ(CTL_AS(AS(0), "replay", "--json", "--memory", "host", "--options", "daemon=off",
                    trace_path(getpid(), own_memory())),
             0);
    return sandbox_read(CTL_OUT);
}

static uint64_t number_in(const char *json, const char *key) {
    const char *found = strstr(json, text_of("\"%s\":", key));
    MUST(found);
    return strtoull(strchr(found, ':') + 1, NULL, 10);
}

static void check_consistent(const char *json) {
    static const char *const faults[] = {"unknown_frees", "missing_frees", "wrong_size_frees",
                                         "cut_lines", "blocks_left"};
    for (size_t i = 0; i < LENGTH(faults); i++)
        CHECK_EQ(number_in(json, faults[i]), 0);
}

static void replay_reads_it_back_with_the_same_peak(void) {
    gpucache_pool *pool = traced_pool(memory_name(), "max_alloc=64MiB");
    uint64_t random = test_seed();
    void *blocks[32] = {0}, *none;
    for (int step = 0; step < 1500; step++) {
        void **block = &blocks[test_random(&random, LENGTH(blocks))];
        OK(gpucache_pool_free(pool, *block, GPUCACHE_STREAM_OF_ALLOC));
        *block = labelled_block(pool, 1 + test_random(&random, MIB), step % 2 ? "a,\"b\n" : NULL);
    }
    CHECK_EQ(gpucache_pool_alloc(pool, &none, 65 * MIB, NULL), -E2BIG);
    CHECK_EQ(gpucache_pool_alloc(pool, &none, SIZE_MAX, NULL), -E2BIG);
    CHECK_EQ(gpucache_pool_free(pool, &none, NULL), -EINVAL);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        free_block(pool, blocks[i], NULL);
    const uint64_t peak = stats_of(pool).peak_requested;
    OK(gpucache_pool_close(pool));

    const char *json = replayed();
    CHECK_EQ(number_in(json, "peak_requested"), peak);
    CHECK_EQ(number_in(json, "operations"), 3000);
    CHECK_EQ(number_in(json, "failed_allocations"), 2);
    check_consistent(json);
}

static void *churn(void *pool) {
    for (size_t i = 0; i < 1000; i++)
        free_block(pool, new_block(pool, 1 + i, NULL), NULL);
    return NULL;
}

static void threads_and_pools_share_a_file_in_a_possible_order(void) {
    gpucache_pool *first = traced_pool(memory_name(), ""), *second = traced_pool(memory_name(), "");
    const pthread_t threads[] = {start_thread(churn, first), start_thread(churn, first),
                                 start_thread(churn, second)};
    for (size_t i = 0; i < LENGTH(threads); i++)
        join_thread(threads[i]);
    OK(gpucache_pool_close(first));
    const char *json = replayed();
    CHECK_EQ(number_in(json, "operations"), 6000);
    CHECK_EQ(number_in(json, "threads"), 3);
    check_consistent(json);
}

static void closing_a_pool_ends_its_blocks(void) {
    for (int i = 0; i < 2; i++) {
        gpucache_pool *pool = traced_pool(memory_name(), "leak_report=off");
        new_block(pool, i ? KIB : WHOLE, NULL);
        OK(gpucache_pool_close(pool));
    }
    const char *json = replayed();
    CHECK_EQ(number_in(json, "peak_requested"), WHOLE);
    CHECK_EQ(number_in(json, "operations"), 4);
    check_consistent(json);
}

static void each_memory_has_its_file(void) {
    static const char *const memories[][2] = {
        {"host", "host"}, {"pinned", "pinned"}, {"cuda:0", "cuda0"}, {"managed:0", "managed0"}};
    for (size_t i = 0; i < (on_host() ? 1 : LENGTH(memories)); i++) {
        gpucache_pool *pool = traced_pool(memories[i][0], "");
        char *block = new_block(pool, 1000 + i, NULL);
        free_block(pool, block, NULL);
        OK(gpucache_pool_close(pool));
        const char *text = contents(trace_path(getpid(), memories[i][1]));
        CHECK_LINES(text, 3);
        CHECK_HAS(text, text_of(HEADER "%d,", gettid()));
        CHECK_HAS(text, text_of(",allocate,%p,%zu,0\n", (void *)block, 1000 + i));
        CHECK_HAS(text, text_of(",free,%p,%zu,0\n", (void *)block, 1000 + i));
    }
}

static void a_forked_child_has_its_own_file(void) {
    if (!on_host())
        skip("a forked child cannot use CUDA");
    gpucache_pool *pool = traced_pool("host", "");
    char *block = new_block(pool, 1111, NULL);
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        free_block(pool, new_block(pool, 2222, NULL), NULL);
        OK(gpucache_pool_close(pool));
        _exit(EXIT_SUCCESS);
    }
    CHECK_EQ(sandbox_wait(child), 0);
    free_block(pool, block, NULL);
    OK(gpucache_pool_close(pool));
    for (int i = 0; i < 2; i++) {
        const char *text = contents(trace_path(i ? child : getpid(), "host"));
        CHECK_LINES(text, 3);
        CHECK_HAS(text, HEADER);
        CHECK_EQ(count_in(text, i ? ",2222," : ",1111,"), 2);
    }
}

/* It is registered before the library's own handler, and so runs after it. */
static void check_written_at_exit(void) {
    MUST(count_in(contents(trace_path(getpid(), own_memory())), ",allocate,") == 1);
}

static void it_is_written_out_at_exit(void) {
    OK(atexit(check_written_at_exit));
    CU_ASSERT_PTR_NOT_NULL(new_block(traced_pool(memory_name(), ""), KIB, NULL));
}

static void an_unwritable_path_fails_the_open(void) {
    gpucache_pool *pool;
    CHECK_FAILS(
        gpucache_pool_open(&pool, memory_name(), text_of("trace=%s/no/use", scratch_folder())),
        -EINVAL, "cannot be created");
    CHECK_HAS(gpucache_last_error(), text_of("/no/use.%d.%s.csv", getpid(), own_memory()));
    CU_ASSERT_PTR_NULL(pool);
}

static void a_full_disk_stops_only_the_trace(void) {
    gpucache_pool *pool = traced_pool(memory_name(), "");
    new_block(pool, KIB, NULL); /* a segment may be a file too */
    struct rlimit limit;
    OK(getrlimit(RLIMIT_FSIZE, &limit));
    capture_stderr();
    OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 * KIB, limit.rlim_max}));
    for (int i = 0; i < 3; i++)
        churn(pool);
    OK(setrlimit(RLIMIT_FSIZE, &limit));
    const char *text = captured_stderr();
    CHECK_LINES(text, 1);
    CHECK_HAS(text, "stops here");
}

static const struct test tests[] = {
    TEST(replay_reads_it_back_with_the_same_peak),
    TEST(threads_and_pools_share_a_file_in_a_possible_order),
    TEST(closing_a_pool_ends_its_blocks),
    TEST(each_memory_has_its_file),
    TEST(a_forked_child_has_its_own_file),
    TEST(it_is_written_out_at_exit),
    TEST(an_unwritable_path_fails_the_open),
    TEST(a_full_disk_stops_only_the_trace),
};

API_TESTS_MAIN("trace", tests, ON_HOST | ON_GPU)
