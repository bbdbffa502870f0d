/* The doctor's parts that no run of gpucachectl reaches within a sandbox. */
#include <signal.h>
#include <sys/socket.h>

#include "client/ctl/doctor/doctor.h"
#include "tests/support/runner.h"
#include "tests/support/sandbox.h"

static struct examination exam;

static void each_path_is_reported_until_a_daemon_answers(void) {
    sandbox_write("file", "");
    sandbox_daemon_start((const char *const[]){NULL});
    struct socket_paths paths = {
        {{AF_UNIX, "absent"}, {AF_UNIX, "file"}, {AF_UNIX, SANDBOX_SOCKET}, {AF_UNIX, "later"}},
        .count = 4};
    struct dial dial;
    REQUIRE(check_sockets(&exam, &paths, &dial));
    dial_close(&dial);
    CHECK_EQ(exam.count, 3);
    CHECK_EQ(exam.findings[0].verdict, VERDICT_SKIPPED);
    CHECK_EQ(exam.findings[1].verdict, VERDICT_WARNING);
    CHECK_EQ(exam.findings[2].verdict, VERDICT_OK);

    exam.count = 0;
    paths.count = 2;
    CU_ASSERT(!check_sockets(&exam, &paths, &dial));
    CHECK_EQ(exam.findings[1].verdict, VERDICT_FAILED);
}

static void crash(struct examination *unused, const void *context) {
    (void)unused, (void)context;
    raise(SIGKILL);
}

static void a_check_that_crashes_has_failed(void) {
    exam.count = 0;
    run_apart(&exam, "driver", "", crash, NULL);
    CU_ASSERT(exam.count == 1 && exam.findings[0].verdict == VERDICT_FAILED);
    CHECK_HAS(exam.findings[0].fix.text, "nvidia-smi");
}

static const struct test tests[] = {
    TEST(each_path_is_reported_until_a_daemon_answers),
    TEST(a_check_that_crashes_has_failed),
};
TESTS_MAIN("doctor_paths", tests)
