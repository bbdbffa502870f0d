/* Usage: run-example NAME
 *
 * Runs a program of examples/ on the simulator, with a daemon of its own and with none. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/runner.h"
#include "tests/support/sandbox.h"

static char program[PATH_MAX];

static void run_with(const char *options) {
    sandbox_enter();
    setenv("GPUCACHE_OPTIONS", options, 1);
    CHECK_EQ(sandbox_wait(sandbox_run((const char *const[]){program, NULL}, "out", "err")), 0);
    fputs(sandbox_read("out"), stdout);
    fputs(sandbox_read("err"), stdout);
    CU_ASSERT_STRING_EQUAL(sandbox_read("violations"), "");
}

static void without_a_daemon(void) {
    if (strstr(program, "named_buffer"))
        test_skip("named buffers are the daemon's");
    else
        run_with("daemon=off");
}

static void with_a_daemon(void) {
    sandbox_daemon_start((const char *const[]){NULL});
    run_with("daemon=require");
    CHECK_EQ(sandbox_daemon_stop(SIGTERM), 0);
}

int main(int argc, char **argv) {
    static const struct test tests[] = {TEST(without_a_daemon), TEST(with_a_daemon)};
    if (argc != 2)
        return 2;
    snprintf(program, sizeof program, "examples/%s", argv[1]);
    setenv("CUDASIM_DIR", ".", 1); /* the sandbox */
    return tests_run(argv[1], tests, sizeof tests / sizeof *tests, 1, argv);
}
