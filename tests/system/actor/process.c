/* What the actor does as a process: fork, exec, exit, and looking at its own mappings. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "tests/system/actor/actor.h"

/* The library starts its threads anew in a forked child, which TSan forbids by default. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void) {
    return "die_after_fork=0:atexit_sleep_ms=0";
}

static bool is_forked;

/* A child drops its parent's heaps without freeing them: another thread may have been in one. */
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) {
    return is_forked;
}

static unsigned threads_awake(void) {
    glob_t files;
    if (glob("/proc/self/task/*/status", 0, NULL, &files) != 0)
        actor_fail("fork", "no /proc");
    unsigned count = 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        FILE *file = fopen(files.gl_pathv[i], "r");
        if (!file)
            continue;
        for (char line[256]; fgets(line, sizeof line, file);)
            count += strstr(line, "State:") == line && !strstr(line, "sleeping");
        fclose(file);
    }
    globfree(&files);
    return count;
}

/* Unlike glibc's, the allocators of older sanitizers hang in the child if another thread was in
 * one at the fork. */
static void await_quiet(void) {
    blocks_check();
    for (int quiet_looks = 0; quiet_looks < 2; sleep_us(1000))
        quiet_looks = threads_awake() > 1 ? 0 : quiet_looks + 1;
}

static long long fork_child(const struct words *words) {
    (void)words;
    await_quiet();
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        is_forked = true;
        blocks_disown();
        return getpid();
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        actor_fail("fork", "no child");
    return status;
}

static long long exit_child(const struct words *words) {
    (void)words;
    exit(blocks_check() > 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

static long long exec_self(const struct words *words) {
    (void)words;
    actor_answer(0);
    execl("/proc/self/exe", "actor", (char *)NULL);
    actor_fail("exec", "it failed");
}

static void use_pool_at_exit(void) {
    for (struct block *block = actor.blocks; block < actor.blocks + BLOCKS_MAX; block++)
        if (gpucache_pool_free(actor.pool, block->address, NULL) < 0)
            actor_fail("a free at exit", gpucache_last_error());
    void *address;
    const int r = gpucache_pool_alloc(actor.pool, &address, 18 * MIB, NULL);
    if (r == 0 && gpucache_pool_free(actor.pool, address, NULL) < 0)
        actor_fail("a free at exit", gpucache_last_error());
    fprintf(stderr, "at exit: %s\n", r == 0 ? "allocated" : gpucache_last_error());
}

static long long register_at_exit(const struct words *words) {
    (void)words;
    return atexit(use_pool_at_exit);
}

static long long count_mappings(const struct words *words) {
    if (strcmp(words->text[0], "host") != 0)
        return gpu_mappings();
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps)
        actor_fail("mappings", "no /proc");
    long long count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "memfd:gpucache") && !strstr(line, "gpucache-page");
    fclose(maps);
    return count;
}

static long long own_pid(const struct words *words) {
    (void)words;
    return getpid();
}

static unsigned forks;

static void count_fork(void) {
    forks++;
}

static long long make_clutter(const struct words *words) {
    (void)words;
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    signal(SIGHUP, SIG_IGN);
    pthread_atfork(count_fork, NULL, NULL);
    return open("clutter", O_RDONLY | O_CREAT, 0600) < 0;
}

static long long count_surprises(const struct words *words) {
    (void)words;
    sigset_t pending;
    sigpending(&pending);
    return (long long)forks + sigismember(&pending, SIGCHLD) +
           (waitpid(-1, NULL, WNOHANG | __WALL) >= 0);
}

static long long set_defaults(const struct words *words) {
    return gpucache_set_default_options(words->text[0]);
}

const struct command process_commands[] = {
    {"defaults", set_defaults},     /* OPTIONS */
    {"clutter", make_clutter},      /* gets a file, signal settings and a fork handler */
    {"surprises", count_surprises}, /* since then: forks, SIGCHLDs and children */
    {"pid", own_pid},
    {"fork", fork_child}, /* the child gives its pid, and takes the commands up to "exit" */
    {"exit", exit_child}, /* the parent gives the child's wait status */
    {"exec", exec_self},  /* a new actor takes the later commands */
    {"at-exit", register_at_exit}, /* a handler will free all blocks, and then allocate */
    {"mappings", count_mappings},  /* MEMORY: gives the daemon's segments that are open */
    {0},
};
