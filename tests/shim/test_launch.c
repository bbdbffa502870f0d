/* How the shim gets into a job's processes and finds the driver, and what is said if it does not.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "common/shim.h"
#include "tests/shim/fixture.h"

#define RUN(...) CTL_AS((struct role){0}, "run", __VA_ARGS__)

/* The setting that the test began with, for env. */
static char plain_path[4 * PATH_MAX];

/* Has gpucachectl look in the folder first, until restore_path(). */
static void put_first(const char *folder) {
    char list[sizeof plain_path + 2 * PATH_MAX];
    snprintf(list, sizeof list, "%s:%s", folder, strchr(plain_path, '=') + 1);
    setenv("LD_LIBRARY_PATH", list, 1);
}

static void restore_path(void) {
    setenv("LD_LIBRARY_PATH", strchr(plain_path, '=') + 1, 1);
}

static void check_is_limited(struct actor *program) {
    CHECK_EQ(ASK(program, "plain 80"), OUT_OF_MEMORY);
    actor_exit(program);
}

static void a_shell_starts_nothing(void) {
    CHECK_EQ(RUN("--preload", "sh", "-c",
                 "grep '\\.so' /proc/$$/maps; grep Threads /proc/$$/status; exit 7"),
             7);
    CHECK_HAS(sandbox_read(CTL_OUT), SHIM_FILE);
    CHECK_HAS(sandbox_read(CTL_OUT), "Threads:\t1\n");
    CU_ASSERT(!strstr(sandbox_read(CTL_OUT), "libgpucache.so"));
    CHECK_EQ(strlen(sandbox_read(CTL_ERR)), 0);
    CU_ASSERT(access(SANDBOX_SOCKET ".log", F_OK) < 0);
}

static void with_no_driver_there_is_no_shim(void) {
    sandbox_write("libcuda.so.1", "no library");
    put_first(".");
    const int status = RUN("--preload", "env");
    restore_path();
    CHECK_EQ(status, 0);
    CU_ASSERT(!strstr(sandbox_read(CTL_OUT), SHIM_PRELOAD_NAME));
}

static void either_variable_is_enough(void) {
    DAEMON(NULL);
    check_is_limited(START(DIRECT, "--limit=60MiB", "env", "-u", "LD_PRELOAD"));
    check_is_limited(START(DIRECT, "--limit=60MiB", "env", plain_path));
}

static void jobs_nest(void) {
    char ctl[2 * PATH_MAX];
    DAEMON(NULL);
    snprintf(ctl, sizeof ctl, "%s", built_program(CTL_PROGRAM));
    check_is_limited(START(DIRECT, "--limit=60MiB", "--", ctl, "run", "--preload"));
}

/* The driver that gpucachectl found cannot allocate, and a script names a better one. */
static void a_driver_that_the_job_puts_first_is_used(void) {
    DAEMON(NULL);
    put_first(built_program("tests/shim/standin"));
    struct actor *program = SPAWN(DIRECT, "--preload", "env", plain_path);
    restore_path();
    DO(started(program), "plain 40");
    CHECK_EQ(books()->live, 40 * MIB);
}

/* As in a container that shares the folder of links, and has its driver elsewhere. */
static void a_link_that_leads_nowhere_stops_no_program(void) {
    static const char script[] =
        "rm libcuda.so.1; trap 'rm -r ${LD_LIBRARY_PATH%%:*}' EXIT; env \"$@\"";
    DAEMON(NULL);
    REQUIRE(symlink(driver_path(), "libcuda.so.1") == 0);
    put_first(".");
    struct actor *program = SPAWN(DIRECT, "--preload", "sh", "-c", script, "sh", plain_path);
    restore_path();
    DO(started(program), "plain 40");
    CHECK_EQ(books()->live, 40 * MIB);
}

static bool others_can_reach_the_shim(void) {
    char path[PATH_MAX];
    REQUIRE(realpath(built_program("client/shim"), path));
    struct stat status;
    while (stat(path, &status) == 0 && status.st_mode & S_IXOTH)
        *strrchr(path, '/') = '\0';
    return path[0] == '\0';
}

/* The test's own driver has a folder of links to itself, which a cleaner of /tmp then removes. Root
 * has a lasting place, and so has a user with a home. */
static void a_cleaner_of_temporary_files_takes_nothing_from_a_job(void) {
    static const char script[] = "links=${LD_LIBRARY_PATH%%:*}; trap 'rm -rf $links' EXIT; "
                                 "find $links ! -newer . | grep . && exit 9; "
                                 "case $links in /tmp/*) rm -r $links;; esac; "
                                 "grep -c " SHIM_FILE " /proc/self/maps";
    REQUIRE(symlink(driver_path(), "libcuda.so.1") == 0);
    put_first(".");
    const struct role roles[] = {{0}, AS(ALICE)};
    for (size_t i = 0; i < (role_can_change_user() && others_can_reach_the_shim() ? 2 : 1); i++) {
        CHECK_EQ(CTL_AS(roles[i], "run", "--preload", "sh", "-c", script), 0);
        CU_ASSERT_STRING_EQUAL(sandbox_read(CTL_ERR), "");
    }
    restore_path();
}

static void the_library_can_be_preloaded_by_hand(void) {
    DAEMON(NULL);
    setenv("LD_PRELOAD", built_program("client/shim/" SHIM_PRELOAD_NAME), 1);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1);
    struct actor *program = SPAWN(SHARED, NULL);
    unsetenv("LD_PRELOAD");
    DO(started(program), "churn 10");
    CHECK_EQ(books()->idle, 10 * MIB);
}

static void check_daemon_is_started(const char *flag, int second_result) {
    daemons_adopt();
    struct actor *program = START(SHARED, "--preload", flag);
    DO(program, "hold 40");
    CHECK_EQ(books()->leased, 40 * MIB);
    CHECK_EQ(ASK(program, "hold 40"), second_result);
    const pid_t daemon = (pid_t)all_books()->pid;
    actor_exit(program);
    kill(daemon, SIGTERM);
    CHECK_EQ(sandbox_wait(daemon), 0);
}

static void a_daemon_is_started_for_the_program(void) {
    check_daemon_is_started("--", 0);
}

static void a_daemon_is_started_for_a_limit(void) {
    check_daemon_is_started("--limit=60MiB", OUT_OF_MEMORY);
}

/* ---- Not counted after all ---- */

static void check_is_told(struct actor *program, const char *why) {
    AWAIT(strstr(sandbox_read(program->log), "(direct) is not counted"));
    CHECK_HAS(sandbox_read(program->log), why);
    CTL_AS((struct role){0}, "doctor");
    CHECK_HAS(sandbox_read(CTL_OUT), "(direct): its GPU memory is not counted");
    CHECK_HAS(sandbox_read(CTL_OUT), why);
}

static void a_cleared_environment_is_told(void) {
    DAEMON(NULL);
    struct actor *program = START(DIRECT, "--", "env", "-u", "LD_PRELOAD", plain_path);
    check_is_told(program, "has dropped LD_PRELOAD");
    actor_exit(program);
    check_is_told(START(DIRECT, "--", "env", "-u", "GPUCACHE_JOB"), "has dropped GPUCACHE_JOB");
}

static void a_driver_that_is_opened_by_path_is_counted_or_told(void) {
    DAEMON(NULL);
    setenv("DRIVER_PATH", driver_path(), 1);
    struct actor *program = SPAWN(DIRECT, "--limit=60MiB");
    DO(program, "start_by_path");
    CHECK_EQ(ASK(program, "plain_by_path 80"), OUT_OF_MEMORY);
    actor_exit(program);

    program = SPAWN(DIRECT, "--", "sh", "-c", "LD_PRELOAD=libc.so.6 exec \"$0\"");
    DO(program, "start_by_path");
    check_is_told(program, "by its path");
    actor_exit(program);
    CHECK_HAS(sandbox_read(program->log), "of direct was not counted");
}

static void a_counted_job_draws_no_warning(void) {
    DAEMON(NULL);
    struct actor *job = START(DIRECT, "--");
    START(DIRECT, NULL);
    CTL_AS((struct role){0}, "doctor");
    CU_ASSERT(!strstr(sandbox_read(CTL_OUT), "(direct)"));
    actor_exit(job);
    CHECK_EQ(strlen(sandbox_read(job->log)), 0);
}

static const struct scenario scenarios[] = {
    SCENARIO(a_shell_starts_nothing, GPU),
    SCENARIO(with_no_driver_there_is_no_shim, GPU),
    SCENARIO(either_variable_is_enough, GPU),
    SCENARIO(jobs_nest, GPU),
    SCENARIO(a_driver_that_the_job_puts_first_is_used, SIMULATOR),
    SCENARIO(a_link_that_leads_nowhere_stops_no_program, SIMULATOR),
    SCENARIO(a_cleaner_of_temporary_files_takes_nothing_from_a_job, GPU),
    SCENARIO(the_library_can_be_preloaded_by_hand, GPU),
    SCENARIO(a_daemon_is_started_for_the_program, GPU),
    SCENARIO(a_daemon_is_started_for_a_limit, GPU),
    SCENARIO(a_cleared_environment_is_told, GPU),
    SCENARIO(a_driver_that_is_opened_by_path_is_counted_or_told, GPU),
    SCENARIO(a_counted_job_draws_no_warning, GPU),
};

int main(int argc, char **argv) {
    const char *path = getenv("LD_LIBRARY_PATH");
    snprintf(plain_path, sizeof plain_path, "LD_LIBRARY_PATH=%s", path ? path : "");
    return shim_scenarios_run(scenarios, LENGTH(scenarios), argc, argv);
}
