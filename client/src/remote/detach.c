/* A go-between starts the program and exits, which leaves the program to init. The go-between is
 * cloned with no exit signal, so the application's wait() and SIGCHLD handler never see it. It must
 * not exec, which would give it that signal back. */
#include "client/src/remote/detach.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdalign.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STACK_BYTES = 32 << 10,
    DESCRIPTORS_MAX = 1 << 20, /* the kernel's own default */
    RANGE_CLOSE_ON_EXEC = 4,   /* CLOSE_RANGE_CLOEXEC, which older headers lack */
};

/* glibc's other name for clone(). ThreadSanitizer takes any call of the first for a fork. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __clone(int (*run)(void *), void *stack, int flags, void *argument, ...);

struct launch {
    char *const *argv, *const *environment;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int cause;
};

static void close_all_on_exec(void) {
#ifdef SYS_close_range
    if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, RANGE_CLOSE_ON_EXEC) == 0)
        return;
#endif
    const long limit = sysconf(_SC_OPEN_MAX);
    for (int i = STDERR_FILENO + 1; i < limit && i < DESCRIPTORS_MAX; i++)
        fcntl(i, F_SETFD, FD_CLOEXEC);
}

/* It has the caller's memory, while the caller stands still, and a copy of the descriptors. */
static int go_between(void *argument) {
    struct launch *launch = argument;
    close_all_on_exec();
    pid_t program;
    launch->cause = posix_spawn(&program, launch->argv[0], &launch->actions, &launch->attributes,
                                launch->argv, launch->environment);
    return 0;
}

static int run_go_between(struct launch *launch) {
    alignas(16) char stack[STACK_BYTES];
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t pid = __clone(go_between, stack + sizeof stack, CLONE_VM | CLONE_VFORK, launch);
    if (pid < 0)
        launch->cause = errno;
    else
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, __WALL));
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return launch->cause;
}

int start_detached(char *const *argv, char *const *environment, int output) {
    struct launch launch = {.argv = argv, .environment = environment};
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_init(&launch.attributes);
    posix_spawnattr_setsigdefault(&launch.attributes, &all);
    posix_spawnattr_setsigmask(&launch.attributes, &none);
    posix_spawnattr_setflags(&launch.attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_t *actions = &launch.actions;
    posix_spawn_file_actions_init(actions);
    int cause = ENOMEM;
    if (posix_spawn_file_actions_adddup2(actions, output, STDOUT_FILENO) == 0 &&
        posix_spawn_file_actions_adddup2(actions, output, STDERR_FILENO) == 0 &&
        posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
        posix_spawn_file_actions_addchdir_np(actions, "/") == 0)
        cause = run_go_between(&launch);
    posix_spawn_file_actions_destroy(actions);
    posix_spawnattr_destroy(&launch.attributes);
    return -cause;
}
