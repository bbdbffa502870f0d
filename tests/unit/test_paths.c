/* Which sockets are tried. Nothing is opened. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/paths.h"
#include "tests/support/runner.h"

static struct socket_paths paths_for(const char *socket, const char *job) {
    setenv("XDG_RUNTIME_DIR", "/login", 1);
    setenv("GPUCACHE_SOCKET", socket, 1);
    setenv("SLURM_JOB_ID", job, 1);
    struct socket_paths paths;
    struct error error;
    REQUIRE(socket_paths_find(&paths, NULL, &error) == 0);
    return paths;
}

static void the_users_own_come_before_the_nodes(void) {
    const struct socket_paths paths = paths_for("", "");
    CU_ASSERT_STRING_EQUAL(paths.addresses[0].sun_path, "/login/gpucache/gpucached.sock");
    CU_ASSERT_STRING_EQUAL(paths.addresses[paths.count - 1].sun_path, NODE_SOCKET);
    for (unsigned i = 0; i < paths.count; i++)
        CHECK_EQ(socket_is_of_service(paths.addresses[i].sun_path), i >= 2);
}

static void a_slurm_job_has_its_own_and_the_services(void) {
    const struct socket_paths paths = paths_for("", "1234");
    char expected[64];
    snprintf(expected, sizeof expected, "/tmp/gpucache-%u/job-1234.sock", geteuid());
    CU_ASSERT_STRING_EQUAL(paths.addresses[0].sun_path, expected);
    CU_ASSERT_STRING_EQUAL(paths.addresses[paths.count - 1].sun_path, NODE_SOCKET);
    for (unsigned i = 1; i < paths.count; i++)
        CU_ASSERT(socket_is_of_service(paths.addresses[i].sun_path));
}

static void a_job_id_that_is_no_number_is_ignored(void) {
    const struct socket_paths paths = paths_for("", "1/../2");
    CU_ASSERT_STRING_EQUAL(paths.addresses[0].sun_path, "/login/gpucache/gpucached.sock");
}

static void a_named_socket_is_the_only_one(void) {
    const struct socket_paths paths = paths_for("/named", "1234");
    CHECK_EQ(paths.count, 1);
    CU_ASSERT_STRING_EQUAL(paths.addresses[0].sun_path, "/named");
}

static const struct test tests[] = {
    TEST(the_users_own_come_before_the_nodes),
    TEST(a_slurm_job_has_its_own_and_the_services),
    TEST(a_job_id_that_is_no_number_is_ignored),
    TEST(a_named_socket_is_the_only_one),
};
TESTS_MAIN("paths", tests)
