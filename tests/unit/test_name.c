/* The name that a client gives the daemon. The test runs itself under other names to read it. */
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/src/base/name.h"
#include "common/macros.h"
#include "tests/support/runner.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define TELL "TELL_NAME=1"

static void check_name(const char *const *argv, const char *const *environment, const char *name) {
    int ends[2];
    posix_spawn_file_actions_t actions;
    REQUIRE(pipe(ends) == 0 && posix_spawn_file_actions_init(&actions) == 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t child;
    REQUIRE(posix_spawn(&child, "/proc/self/exe", &actions, NULL, (char *const *)argv,
                        (char *const *)environment) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    char told[128] = "";
    CU_ASSERT(read(ends[0], told, sizeof told - 1) > 0 && waitpid(child, NULL, 0) == child);
    close(ends[0]);
    CHECK_HAS(told, name);
    CU_ASSERT_STRING_EQUAL(told, name);
}

static void python_is_named_after_its_script(void) {
    static const struct {
        const char *argv[8], *name;
    } cases[] = {
        {{"/usr/bin/solver", "input.py"}, "solver"},
        {{"python3"}, "python3"},
        {{"/venv/bin/python3.11", "jobs/train.py", "--token=secret"}, "python3.11 train.py"},
        {{"python", "-u", "-X", "dev", "-Wignore", "train.py"}, "python train.py"},
        {{"python", "-um", "vllm.serve", "x.py"}, "python vllm.serve"},
        {{"python", "-mhttp.server"}, "python http.server"},
        {{"python", "-uc", "password = 1"}, "python"},
        {{"python", "-", "secret"}, "python"},
        {{"python", "-X"}, "python"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        check_name(cases[i].argv, LIST(TELL), cases[i].name);
}

static void the_rank_follows_any_name(void) {
    check_name(LIST("a"), LIST(TELL, "RANK=3", "WORLD_SIZE=8", "SLURM_PROCID=0"), "a rank 3");
    check_name(LIST("a"), LIST(TELL, "RANK=3"), "a");
    check_name(LIST("a"), LIST(TELL, "SLURM_PROCID=0", "SLURM_NTASKS=1"), "a");
    check_name(LIST("python", "a.py"), LIST(TELL, "GPUCACHE_CLIENT_NAME=mine"), "mine");
    check_name(LIST("0123456789012345678901234567890123456789012345678901234\xc3\xa9xyz"),
               LIST(TELL, "PMI_RANK=2"),
               "0123456789012345678901234567890123456789012345678901234 rank 2");
}

static const struct test tests[] = {
    TEST(python_is_named_after_its_script),
    TEST(the_rank_follows_any_name),
};

int main(int argc, char **argv) {
    if (getenv("TELL_NAME"))
        return fputs(process_name().text, stdout) < 0;
    return tests_run("name", tests, LENGTH(tests), argc, argv);
}
