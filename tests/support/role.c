#include "tests/support/role.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/runner.h"

enum { STATUS_CANNOT_RUN = 127, PATHS_BYTES = 4096 };

static bool become(struct role role) {
    const gid_t groups[] = {SANDBOX_GROUP, role.group};
    return setgroups(role.group ? 2 : 1, groups) == 0 && setgid(role.uid) == 0 &&
           setuid(role.uid) == 0;
}

static bool become_another(void) {
    return geteuid() == 0 && become(AS(ALICE));
}

static bool leave_pids(void) {
    return unshare(CLONE_NEWPID) == 0;
}

static bool works_in_a_child(bool (*attempt)(void)) {
    const pid_t pid = fork();
    /* A sanitizer's work at exit could not start its threads there. */
    if (pid == 0)
        raise(attempt() ? SIGKILL : SIGSTOP);
    int how = 0;
    REQUIRE(pid > 0 && waitpid(pid, &how, WUNTRACED) == pid);
    if (WIFSTOPPED(how) && kill(pid, SIGKILL) == 0)
        waitpid(pid, NULL, 0);
    return WIFSIGNALED(how);
}

bool role_can_change_user(void) {
    return works_in_a_child(become_another);
}

bool role_can_change_pids(void) {
    return works_in_a_child(leave_pids);
}

pid_t role_fork(struct role role) {
    if (role.uid)
        REQUIRE(chown(".", (uid_t)-1, SANDBOX_GROUP) == 0 && chmod(".", 0770) == 0);
    if (!role.has_own_pids)
        return fork();
    const int ours = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    REQUIRE(ours >= 0 && leave_pids());
    const pid_t pid = fork();
    if (pid != 0) {
        REQUIRE(setns(ours, CLONE_NEWPID) == 0);
        close(ours);
    }
    return pid;
}

/* Appends a path to the same file that passes through none of the folders above it. */
static void append_shortcut(char *list, const char *path) {
    const int descriptor = open(path, O_PATH);
    if (descriptor >= 0)
        snprintf(list + strlen(list), PATHS_BYTES - strlen(list), "%s/proc/self/fd/%d",
                 *list ? ":" : "", descriptor);
}

/* A build often lies in a folder that only its owner may enter. Returns the path to run. */
static const char *change_user(struct role role, const char *program, const char *libraries) {
    static char shortcut[PATHS_BYTES];
    char folders[PATHS_BYTES] = "";
    const char *chosen = getenv("LD_LIBRARY_PATH");
    char *copy = strdup(chosen ? chosen : "");
    for (char *rest = copy; rest;)
        append_shortcut(folders, strsep(&rest, ":"));
    free(copy);
    append_shortcut(folders, libraries);
    append_shortcut(shortcut, program);
    if (!become(role)) {
        perror("cannot change user");
        _exit(STATUS_CANNOT_RUN);
    }
    if (access(program, X_OK) == 0)
        return program;
    setenv("LD_LIBRARY_PATH", folders, 1);
    return shortcut;
}

void role_exec(struct role role, const char *program, const char *libraries,
               const char *const *argv) {
    if (role.prepare)
        role.prepare();
    /* The leak checker looks for its pid in /proc, which is of the test's namespace. */
    if (role.has_own_pids)
        setenv("LSAN_OPTIONS", "detect_leaks=0", 1);
    if (role.uid)
        program = change_user(role, program, libraries);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* last, as a change of user clears it */
    execv(program, (char *const *)argv);
    perror(program);
    _exit(STATUS_CANNOT_RUN);
}
