/* buffers, put, get and rm. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ctl/output_file.h"
#include "common/bytes.h"
#include "tests/ctl/fixture.h"
#include "tests/support/runner.h"

/* More than one piece of a copy. */
#define SIZE (9 * MIB + 5)

static char expected[SIZE], found[SIZE + 1];

static void write_large(const char *name) {
    uint64_t state = 1;
    for (size_t i = 0; i < SIZE; i += 509)
        expected[i] = (char)test_random(&state, 256);
    FILE *file = fopen(name, "w");
    REQUIRE(file && fwrite(expected, 1, SIZE, file) == SIZE && fclose(file) == 0);
}

static bool is_large(const char *name) {
    FILE *file = fopen(name, "r");
    REQUIRE(file);
    const size_t size = fread(found, 1, sizeof found, file);
    fclose(file);
    return size == SIZE && memcmp(found, expected, SIZE) == 0;
}

static size_t buffer_count(void) {
    return json_array_size(json_object_get(json_of(CTL("buffers", "--json")), "buffers"));
}

static void check_round_trip(const char *memory) {
    fixture_daemon(GIB);
    write_large("in");
    CHECK_EQ(CTL("put", "--memory", memory, "a", "in")->status, 0);
    CHECK_EQ(CTL("get", "a", "out")->status, 0);
    CU_ASSERT(is_large("out"));
    CHECK_HAS(CTL("buffers")->out, memory);
    CHECK_HAS(CTL("stats")->out, "1 named buffer\n");
    CHECK_EQ(CTL("rm", "a")->status, 0);
    CHECK_HAS(CTL("buffers")->out, "No buffers.");
}

static void a_file_comes_back_as_it_was_put(void) {
    check_round_trip("host");
}

static void names_and_metadata_stay_text(void) {
    fixture_daemon(GIB);
    sandbox_write("stdin", "piped");
    static const char name[] = "a\"\033[2J\xff";
    CHECK_EQ(
        CTL("put", "--mode=0644", "--ttl=1h", "--evictable", "--metadata", name, name, "-")->status,
        0);
    const json_t *buffer = item_at(json_of(CTL("buffers", "--json")), "buffers", 0);
    CU_ASSERT_STRING_EQUAL(text_at(buffer, "name"), "a\"\\x1b[2J\\xff");
    CU_ASSERT_STRING_EQUAL(text_at(buffer, "metadata"), "a\"\\x1b[2J\\xff");
    CU_ASSERT_STRING_EQUAL(text_at(buffer, "mode"), "0644");
    CHECK_EQ(count_at(buffer, "size"), 5);
    CHECK_EQ(count_at(buffer, "uid"), geteuid());
    CHECK_EQ(count_at(buffer, "gid"), getegid());
    CHECK_EQ(count_at(buffer, "clients"), 0);
    CHECK_HAS(CTL("buffers")->out, "a\"\\x1b[2J\\xff (evictable) (expires in ");
    CU_ASSERT_STRING_EQUAL(CTL("get", name)->out, "piped");
}

static void a_failed_put_publishes_nothing(void) {
    fixture_daemon(4 * MIB);
    write_large("large");
    sandbox_write("small", "1");
    sandbox_write("empty", "");
    CHECK_EQ(CTL("put", "a", "missing")->status, 5);
    CHECK_EQ(CTL("put", "a", "empty")->status, 5);
    CHECK_EQ(CTL("put", "a", ".")->status, 5);
    CHECK_EQ(CTL("put", "a", "large")->status, 4);
    CHECK_EQ(CTL("put", "a", "/dev/zero")->status, 4);
    CHECK_EQ(CTL("put", "--mode=0600,evictable=on", "a", "small")->status, 2);
    CHECK_HAS(CTL("put", "--ttl=3600", "a", "small")->err, "a time such as");
    CHECK_EQ(buffer_count(), 0);

    CHECK_EQ(CTL("put", "a", "small")->status, 0);
    CHECK_HAS(CTL("put", "a", "large")->err, "already");
    CU_ASSERT_STRING_EQUAL(CTL("get", "a")->out, "1");
    CHECK_EQ(CTL("put", "version", "/proc/version")->status, 0); /* it has no size */
    CHECK_HAS(CTL("get", "version")->out, "Linux");
    CHECK_EQ(CTL("rm", "a", "missing", "version")->status, 1);
    CHECK_EQ(buffer_count(), 0);
}

static void a_failed_get_leaves_the_file(void) {
    fixture_daemon(GIB);
    write_large("in");
    CHECK_EQ(CTL("put", "a", "in")->status, 0);
    sandbox_write("out", "precious");
    REQUIRE(chmod("out", 0640) == 0 && symlink("out", "link") == 0);
    CHECK_EQ(CTL("get", "missing", "out")->status, 1);

    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, before.rlim_max});
    const pid_t pid = CTL_START("get", "a", "out");
    setrlimit(RLIMIT_FSIZE, &before);
    CHECK_HAS(ctl_finish(pid)->err, "cannot write");
    CU_ASSERT_STRING_EQUAL(sandbox_read("out"), "precious");
    glob_t left;
    CHECK_EQ(glob(".gpucachectl-*", 0, NULL, &left), GLOB_NOMATCH);

    struct stat file;
    CHECK_EQ(CTL("get", "a", "link")->status, 0);
    CU_ASSERT(is_large("out") && stat("out", &file) == 0 && (file.st_mode & 0777) == 0640);
}

static int write_and_die(void *signal, int descriptor, const char *name, struct error *error) {
    (void)name, (void)error;
    return write(descriptor, "part", 4) == 4 ? raise(*(int *)signal) : 1;
}

static void a_signal_leaves_no_partial_file(void) {
    sandbox_write("out", "precious");
    int signals[] = {SIGTERM, SIGKILL};
    for (size_t i = 0; i < LENGTH(signals); i++) {
        struct error error;
        const pid_t pid = fork();
        if (pid == 0)
            _exit(output_file_write("out", write_and_die, &signals[i], &error));
        CHECK_EQ(sandbox_wait(pid), 128 + signals[i]);
        glob_t left;
        CHECK_EQ(glob(".gpucachectl-*", 0, NULL, &left), GLOB_NOMATCH);
        CU_ASSERT_STRING_EQUAL(sandbox_read("out"), "precious");
        /* Only where a file can be without a name is SIGKILL covered. */
        const int nameless = open(".", O_TMPFILE | O_WRONLY, 0600);
        if (nameless < 0)
            return;
        close(nameless);
    }
}

static void get_waits_for_a_buffer(void) {
    fixture_daemon(GIB);
    const pid_t waiter =
        sandbox_run((const char *const[]){CTL_PROGRAM, "get", "--wait=forever", "late", NULL},
                    "late.out", "late.err");
    sandbox_write("in", "at last");
    CHECK_EQ(CTL("get", "--wait=200ms", "late")->status, 1);
    CHECK_EQ(CTL("put", "late", "in")->status, 0);
    CHECK_EQ(sandbox_wait(waiter), 0);
    CU_ASSERT_STRING_EQUAL(sandbox_read("late.out"), "at last");
}

#if WITH_CUDA
static void a_file_comes_back_from_a_gpu(void) {
    check_round_trip("cuda:1");
}

static void a_name_in_several_memories_needs_one_named(void) {
    fixture_daemon(GIB);
    sandbox_write("in", "1");
    CHECK_EQ(CTL("put", "a", "in")->status, 0);
    CHECK_EQ(CTL("put", "--memory=cuda:1", "a", "in")->status, 0);
    const struct outcome *run = CTL("rm", "a");
    CHECK_EQ(run->status, 2);
    CHECK_HAS(run->err, "--memory");
    CHECK_EQ(CTL("rm", "--memory=host", "a")->status, 0);

    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    CHECK_HAS(CTL("buffers")->out, "cuda:0");
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    CHECK_HAS(CTL("buffers")->out, "GPU-");
    CHECK_HAS(CTL("get", "a")->err, "CUDA_VISIBLE_DEVICES");
    unsetenv("CUDA_VISIBLE_DEVICES");
    CU_ASSERT_STRING_EQUAL(sandbox_read("violations"), "");
}
#endif

static const struct test tests[] = {
    TEST(a_file_comes_back_as_it_was_put), TEST(names_and_metadata_stay_text),
    TEST(a_failed_put_publishes_nothing),  TEST(a_failed_get_leaves_the_file),
    TEST(a_signal_leaves_no_partial_file), TEST(get_waits_for_a_buffer),
#if WITH_CUDA
    TEST(a_file_comes_back_from_a_gpu),    TEST(a_name_in_several_memories_needs_one_named),
#endif
};
TESTS_MAIN("buffers", tests)
