#include "tests/support/sandbox.h"

#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/macros.h"
#include "tests/support/runner.h"

/* Not under TMPDIR, which may be too long for a socket's path. */
static char folder[] = "/tmp/gpucache-test.XXXXXX";
static pid_t daemon_pid;
static struct role next_role;

static int remove_cb(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type;
    return place->level > 0 ? remove(path) : 0;
}

void sandbox_empty(void) {
    sandbox_enter();
    nftw(folder, remove_cb, 4, FTW_DEPTH | FTW_PHYS);
}

static void clean_up(void) {
    const int status = sandbox_daemon_stop(SIGTERM);
    sandbox_empty();
    rmdir(folder);
    if (status != 0)
        _exit(EXIT_FAILURE);
}

void sandbox_enter(void) {
    static int entered;
    if (entered)
        return;
    REQUIRE(mkdtemp(folder) && chdir(folder) == 0);
    entered = 1;
    atexit(clean_up);
    setenv("GPUCACHE_SOCKET", SANDBOX_SOCKET, 1);
    unsetenv("GPUCACHE_OPTIONS");
    unsetenv("NOTIFY_SOCKET");
    unsetenv("STATE_DIRECTORY");
    unsetenv("XDG_STATE_HOME");
}

void sandbox_forget_state(void) {
    sandbox_enter();
    unlink(SANDBOX_SOCKET ".limits");
    unlink(SANDBOX_SOCKET ".limited");
    unlink(SANDBOX_SOCKET ".events");
    unlink(SANDBOX_SOCKET ".roster");
}

void sandbox_write(const char *name, const char *text) {
    sandbox_enter();
    FILE *file = fopen(name, "w");
    REQUIRE(file);
    fputs(text, file);
    REQUIRE(fclose(file) == 0);
}

const char *sandbox_read(const char *name) {
    static char text[1 << 18];
    sandbox_enter();
    FILE *file = fopen(name, "r");
    text[file ? fread(text, 1, sizeof text - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
    return text;
}

const char *built_program(const char *name) {
    static char path[2 * PATH_MAX];
    char self[PATH_MAX];
    REQUIRE(realpath("/proc/self/exe", self));
    snprintf(path, sizeof path, "%s/../../%s", dirname(self), name);
    return path;
}

void sandbox_next_role(struct role role) {
    next_role = role;
}

pid_t sandbox_spawn(const char *const *argv, const int files[3]) {
    sandbox_enter();
    char libraries[2 * PATH_MAX];
    snprintf(libraries, sizeof libraries, "%s", built_program("client"));
    const char *program = built_program(argv[0]);
    const struct role role = next_role;
    next_role = (struct role){0};
    const pid_t pid = role_fork(role);
    if (pid == 0) {
        for (int i = 0; i < 3; i++)
            dup2(files[i], i);
        role_exec(role, program, libraries, argv);
    }
    for (int i = 0; i < 3; i++)
        close(files[i]);
    REQUIRE(pid > 0);
    return pid;
}

pid_t sandbox_run(const char *const *argv, const char *out, const char *err) {
    sandbox_enter();
    /* New files, so that a run still in the background keeps its own. */
    unlink(out);
    unlink(err);
    const int files[] = {open("stdin", O_RDONLY | O_CREAT | O_CLOEXEC, 0600),
                         open(out, O_WRONLY | O_CREAT | O_CLOEXEC, 0600),
                         open(err, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    return sandbox_spawn(argv, files);
}

int sandbox_wait(pid_t pid) {
    int how = -1;
    TEMP_FAILURE_RETRY(waitpid(pid, &how, 0));
    return WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
}

pid_t sandbox_daemon_spawn(const char *const *settings, const char *log) {
    const char *argv[48] = {"daemon/gpucached", "--socket", SANDBOX_SOCKET, "--config",
                            "/dev/null"};
    for (size_t i = 5; *settings; settings++) {
        REQUIRE(i < LENGTH(argv) - 2);
        if (**settings != '-')
            argv[i++] = "--set";
        argv[i++] = *settings;
    }
    return sandbox_run(argv, "daemon.out", log);
}

static bool is_asleep(pid_t pid) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    return strstr(sandbox_read(path), "State:\tS");
}

/* It waits for the loop's first sleep too. TSan loses a signal that comes during a thread's first
 * blocking call, while it sets up its own record of that thread's signals. */
pid_t sandbox_daemon_start(const char *const *settings) {
    REQUIRE(daemon_pid == 0);
    daemon_pid = sandbox_daemon_spawn(settings, SANDBOX_DAEMON_LOG);
    while (!strstr(sandbox_read(SANDBOX_DAEMON_LOG), "listening") || !is_asleep(daemon_pid)) {
        sleep_us(2000);
        if (waitpid(daemon_pid, NULL, WNOHANG) != 0) {
            daemon_pid = 0;
            test_abandon(sandbox_read(SANDBOX_DAEMON_LOG), __FILE__, __LINE__);
        }
    }
    return daemon_pid;
}

pid_t sandbox_daemon(void) {
    return daemon_pid;
}

int sandbox_daemon_stop(int signal) {
    if (daemon_pid == 0)
        return 0;
    kill(daemon_pid, signal);
    const int status = sandbox_wait(daemon_pid);
    daemon_pid = 0;
    if (signal == SIGTERM && status != 0)
        printf("the daemon ended with status %d:\n%s", status, sandbox_read(SANDBOX_DAEMON_LOG));
    return status;
}
