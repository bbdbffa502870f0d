/* daemon=spawn. */
#include <glob.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/system/scenario.h"

#define LOG SANDBOX_SOCKET ".log"
/* Even the daemon of a test that has failed leaves by itself. */
#define PATIENT "exit_idle_ms=30s"

enum { CROWD = 32 };

static void prepare(const char *settings) {
    char text[256];
    daemons_adopt();
    snprintf(text, sizeof text, "capacity=100MiB,headroom=0,%s", settings);
    setenv("GPUCACHE_DAEMON_OPTIONS", text, 1);
}

static unsigned times_in(const char *file, const char *words) {
    unsigned count = 0;
    for (const char *at = sandbox_read(file); (at = strstr(at, words)); at++)
        count++;
    return count;
}

static pid_t daemon_pid(void) {
    return (pid_t)all_books()->pid;
}

static void await_exit(pid_t daemon) {
    int how = -1;
    AWAIT(waitpid(daemon, &how, WNOHANG) == daemon);
    CHECK_EQ(how, 0);
}

static void finish(void) {
    const pid_t daemon = daemon_pid();
    cast_exit();
    kill(daemon, SIGTERM);
    await_exit(daemon);
}

static void a_crowd_starts_one_daemon(void) {
    prepare(PATIENT);
    struct actor *crowd[CROWD];
    for (size_t i = 0; i < CROWD; i++)
        crowd[i] = actor_spawn();
    for (size_t i = 0; i < CROWD; i++)
        tell(crowd[i], "open host daemon=spawn,policy=exact");
    for (size_t i = 0; i < CROWD; i++) {
        DONE(crowd[i]);
        DO(crowd[i], "alloc 0 2");
        CHECK_EQ(ASK(crowd[i], "local"), 0);
        CHECK_EQ(times_in(crowd[i]->log, "\n"), 0);
    }
    CHECK_EQ(all_books()->n_clients, CROWD);
    CHECK_EQ(times_in(LOG, "listening"), 1);
    CHECK_EQ(times_in(LOG, "already serving"), 0);
    finish();
}

static const char *proc_file(pid_t pid, const char *name) {
    static char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return path;
}

static bool has_in_environment(pid_t pid, const char *start) {
    FILE *file = fopen(proc_file(pid, "environ"), "r");
    REQUIRE(file);
    char *entry = NULL;
    bool found = false;
    for (size_t size = 0; getdelim(&entry, &size, '\0', file) > 0;)
        found |= strstr(entry, start) == entry;
    free(entry);
    fclose(file);
    return found;
}

static bool links_to(const char *link, const char *part) {
    char target[PATH_MAX] = "";
    return readlink(link, target, sizeof target - 1) > 0 && strstr(target, part);
}

static bool has_open(pid_t pid, const char *part) {
    glob_t links;
    REQUIRE(glob(proc_file(pid, "fd/*"), 0, NULL, &links) == 0);
    bool found = false;
    for (size_t i = 0; i < links.gl_pathc; i++)
        found |= links_to(links.gl_pathv[i], part);
    globfree(&links);
    return found;
}

static bool has_signal(pid_t pid, const char *set, int number) {
    const char *line = strstr(sandbox_read(proc_file(pid, "status")), set);
    REQUIRE(line);
    return strtoull(line + strlen(set), NULL, 16) >> (number - 1) & 1;
}

static void the_daemon_has_nothing_of_its_starter(void) {
    static const char *const variables[] = {"LD_PRELOAD", "GPUCACHE_JOB"};
    prepare(PATIENT);
    for (size_t i = 0; i < LENGTH(variables); i++)
        setenv(variables[i], "", 1);
    struct actor *a = actor_spawn();
    for (size_t i = 0; i < LENGTH(variables); i++)
        unsetenv(variables[i]);
    DO(a, "clutter");
    DO(a, "open host daemon=spawn");
    CHECK_EQ(ASK(a, "surprises"), 0);

    const pid_t daemon = daemon_pid();
    char folder[PATH_MAX];
    CHECK_EQ(getsid(daemon), daemon);
    CU_ASSERT(realpath(proc_file(daemon, "cwd"), folder) && strcmp(folder, "/") == 0);
    CU_ASSERT(has_open(a->pid, "/clutter") && !has_open(daemon, "/clutter"));
    CU_ASSERT(links_to(proc_file(daemon, "fd/0"), "/dev/null"));
    CU_ASSERT(links_to(proc_file(daemon, "fd/1"), "/socket.log"));
    CU_ASSERT(has_signal(a->pid, "SigIgn:", SIGHUP) && !has_signal(daemon, "SigIgn:", SIGHUP));
    CU_ASSERT(!has_signal(daemon, "SigBlk:", SIGCHLD));
    for (size_t i = 0; i < LENGTH(variables); i++)
        CU_ASSERT(has_in_environment(a->pid, variables[i]) &&
                  !has_in_environment(daemon, variables[i]));
    CHECK_EQ(times_in(LOG, "for all users"), 0);
    finish();
}

static void it_serves_gpus_that_its_starter_cannot_see(void) {
    prepare(PATIENT);
    setenv("CUDASIM_DEVICES", "256,256", 1);
    struct actor *ranks[2];
    for (size_t i = 0; i < LENGTH(ranks); i++) {
        setenv("CUDA_VISIBLE_DEVICES", i ? "0" : "1", 1);
        ranks[i] = actor_start("daemon=spawn");
        DO(ranks[i], "alloc 0 20");
    }
    CHECK_EQ(books_of("cuda:0")->leased, 20 * MIB);
    CHECK_EQ(books_of("cuda:1")->leased, 20 * MIB);
    finish();
}

static void it_leaves_after_its_last_client(void) {
    prepare("exit_idle_ms=0");
    struct actor *a = actor_start("daemon=spawn");
    DO(a, "alloc 0 20");
    const pid_t daemon = daemon_pid();
    STAYS(waitpid(daemon, NULL, WNOHANG) == 0);
    CHECK_EQ(account_of(a->pid)->leased, 20 * MIB);
    actor_exit(a);
    await_exit(daemon);
    CU_ASSERT(access(SANDBOX_SOCKET, F_OK) < 0);
}

static void a_client_that_meets_a_leaving_daemon_starts_the_next(void) {
    prepare(PATIENT);
    struct actor *a = actor_start("daemon=spawn"), *b = actor_spawn();
    const pid_t first = daemon_pid();
    actor_exit(a);
    /* The connection is made, and never welcomed. */
    process_stop(first);
    kill(first, SIGTERM);
    tell(b, "open host daemon=spawn");
    STAYS(!has_answered(b));
    kill(first, SIGCONT);
    DONE(b);
    await_exit(first);
    DO(b, "alloc 0 20");
    CHECK_EQ(ASK(b, "local"), 0);
    finish();
}

static void a_buffer_starts_it_and_keeps_it(void) {
    prepare("exit_idle_ms=0");
    sandbox_write("file", "weights");
    CHECK_EQ(CTL_AS((struct role){0}, "put", "model", "file"), 3);
    setenv("GPUCACHE_OPTIONS", "daemon=spawn", 1);
    CHECK_EQ(CTL_AS((struct role){0}, "put", "model", "file"), 0);
    unsetenv("GPUCACHE_OPTIONS");
    const pid_t daemon = daemon_pid();
    STAYS(waitpid(daemon, NULL, WNOHANG) == 0);
    CHECK_EQ(CTL_AS((struct role){0}, "get", "model"), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "weights");
    CHECK_EQ(CTL_AS((struct role){0}, "rm", "model"), 0);
    await_exit(daemon);
}

static void kill_daemon(void) {
    const pid_t daemon = daemon_pid();
    kill(daemon, SIGKILL);
    CHECK_EQ(sandbox_wait(daemon), 128 + SIGKILL);
}

static void a_dead_daemon_is_replaced(void) {
    prepare(PATIENT);
    struct actor *a = actor_start("daemon=spawn");
    DO(a, "alloc 0 20");
    kill_daemon();
    DO(a, "alloc 1 30");
    CHECK_EQ(ASK(a, "local"), 0);
    CHECK_EQ(times_in(LOG, "listening"), 2);
    finish();
}

static void one_that_cannot_start_is_explained_once_and_left_alone(void) {
    prepare("capacty=1");
    struct actor *a = actor_start("daemon=spawn");
    const unsigned tries = times_in(LOG, "capacty=1");
    for (int i = 0; i < 3; i++)
        DO(a, "alloc %d 20", i);
    CHECK_EQ(ASK(a, "local"), 60 * MIB);
    CHECK_HAS(sandbox_read(a->log), "cannot start a daemon");
    CHECK_HAS(sandbox_read(a->log), "did you mean capacity?");
    CHECK_EQ(times_in(a->log, "\n"), 1);
    CHECK_EQ(times_in(LOG, "capacty=1"), tries);
}

static void a_running_daemon_is_used(void) {
    prepare(PATIENT);
    DAEMON(NULL);
    struct actor *a = actor_start("daemon=spawn");
    DO(a, "alloc 0 20");
    CHECK_EQ(account_of(a->pid)->leased, 20 * MIB);
    CU_ASSERT(access(LOG, F_OK) < 0);
}

static void the_programs_defaults_are_below_the_environment(void) {
    prepare(PATIENT);
    setenv("GPUCACHE_OPTIONS", "daemon=require", 1);
    struct actor *overruled = actor_spawn();
    unsetenv("GPUCACHE_OPTIONS");
    DO(overruled, "defaults daemon=spawn");
    CHECK_EQ(ASK(overruled, "open host"), -ENODEV);

    struct actor *a = actor_spawn();
    DO(a, "defaults daemon=spawn");
    CHECK_EQ(ASK(a, "defaults daemon=off,wait=1"), -EINVAL);
    DO(a, "open host");
    DO(a, "alloc 0 20");
    CHECK_EQ(account_of(a->pid)->leased, 20 * MIB);
    finish();
}

static void its_log_is_bounded(void) {
    prepare(PATIENT ",max_log_bytes=1");
    actor_start("daemon=spawn");
    finish();
    CHECK_EQ(times_in(LOG, "\n"), 1);
    CHECK_HAS(sandbox_read(LOG), "stopping");
}

static void run_torch_needs_no_daemon_until_it_has_a_limit(void) {
    prepare(PATIENT);
    const char *script = "echo torch=$GPUCACHE_TORCH at $GPUCACHE_SOCKET";
    CHECK_EQ(CTL_AS((struct role){0}, "run", "--torch", "sh", "-c", script), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "torch=1 at /");
    CHECK_EQ(CTL_AS((struct role){0}, "run", "--torch", "./no-such-program"), 127);
    CU_ASSERT(access(LOG, F_OK) < 0);
    CHECK_EQ(CTL_AS((struct role){0}, "run", "--torch", "--memory=host", "--limit=20MiB", "sh",
                    "-c", script),
             0);
    CHECK_HAS(sandbox_read(CTL_OUT), "torch=1 at /");
    finish();
}

static const struct scenario scenarios[] = {
    SCENARIO(run_torch_needs_no_daemon_until_it_has_a_limit, HOST),
    SCENARIO(a_crowd_starts_one_daemon, HOST),
    SCENARIO(the_daemon_has_nothing_of_its_starter, HOST),
    SCENARIO(it_serves_gpus_that_its_starter_cannot_see, SIMULATOR),
    SCENARIO(it_leaves_after_its_last_client, HOST | GPU),
    SCENARIO(a_client_that_meets_a_leaving_daemon_starts_the_next, HOST),
    SCENARIO(a_buffer_starts_it_and_keeps_it, HOST),
    SCENARIO(a_dead_daemon_is_replaced, HOST),
    SCENARIO(one_that_cannot_start_is_explained_once_and_left_alone, HOST),
    SCENARIO(a_running_daemon_is_used, HOST),
    SCENARIO(the_programs_defaults_are_below_the_environment, HOST),
    SCENARIO(its_log_is_bounded, HOST),
};
SCENARIOS_MAIN(scenarios)
