#include "tests/ctl/fixture.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/macros.h"
#include "tests/support/runner.h"

static char scratch[] = "/tmp/gpucache-ctl.XXXXXX";
static pid_t daemon_pid;
static struct outcome outcome;

static int wait_for(pid_t pid) {
    int how = -1;
    TEMP_FAILURE_RETRY(waitpid(pid, &how, 0));
    return WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
}

static void read_file(const char *name, char *text, size_t capacity) {
    FILE *file = fopen(name, "r");
    text[file ? fread(text, 1, capacity - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
}

static int stop_daemon(void) {
    if (daemon_pid == 0)
        return 0;
    kill(daemon_pid, SIGTERM);
    const int status = wait_for(daemon_pid);
    daemon_pid = 0;
    if (status != 0) {
        read_file("daemon.log", outcome.err, sizeof outcome.err);
        printf("the daemon ended with status %d:\n%s", status, outcome.err);
    }
    return status;
}

static int remove_cb(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void clean_up(void) {
    const int status = stop_daemon();
    nftw(scratch, remove_cb, 4, FTW_DEPTH | FTW_PHYS);
    if (status != 0)
        _exit(EXIT_FAILURE);
}

static void enter_scratch(void) {
    static int entered;
    if (entered++)
        return;
    REQUIRE(mkdtemp(scratch) && chdir(scratch) == 0);
    atexit(clean_up);
    setenv("GPUCACHE_SOCKET", FIXTURE_SOCKET, 1);
    unsetenv("GPUCACHE_OPTIONS");
}

void fixture_write(const char *name, const char *text) {
    enter_scratch();
    FILE *file = fopen(name, "w");
    REQUIRE(file);
    fputs(text, file);
    REQUIRE(fclose(file) == 0);
}

static pid_t spawn(const char *const *argv, const char *out, const char *err) {
    /* New files, so that a run still in the background keeps its own. */
    unlink(out);
    unlink(err);
    const int files[] = {open("stdin", O_RDONLY | O_CREAT | O_CLOEXEC, 0600),
                         open(out, O_WRONLY | O_CREAT | O_CLOEXEC, 0600),
                         open(err, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    const pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (int i = 0; i < (int)LENGTH(files); i++)
            dup2(files[i], i);
        execv(argv[0], (char *const *)argv);
        _exit(127);
    }
    for (size_t i = 0; i < LENGTH(files); i++)
        close(files[i]);
    REQUIRE(pid > 0);
    return pid;
}

void fixture_daemon(uint64_t capacity) {
    enter_scratch();
    CHECK_EQ(stop_daemon(), 0);
    if (capacity == 0)
        return;
    char setting[64], log[4096] = "";
    snprintf(setting, sizeof setting, "host.capacity=%" PRIu64, capacity);
    daemon_pid = spawn((const char *const[]){GPUCACHED, "--socket", FIXTURE_SOCKET, "--config",
                                             "/dev/null", "--set", setting, NULL},
                       "daemon.out", "daemon.log");
    while (!strstr(log, "listening")) {
        sleep_us(2000);
        read_file("daemon.log", log, sizeof log);
        if (waitpid(daemon_pid, NULL, WNOHANG) != 0) {
            daemon_pid = 0;
            test_abandon(log, __FILE__, __LINE__);
        }
    }
}

pid_t ctl_start(const char *const *arguments) {
    enter_scratch();
    const char *argv[24] = {GPUCACHECTL, "--socket", FIXTURE_SOCKET};
    for (size_t i = 3; *arguments; i++) {
        REQUIRE(i < LENGTH(argv) - 1);
        argv[i] = *arguments++;
    }
    return spawn(argv, "ctl.out", "ctl.err");
}

const struct outcome *ctl_finish(pid_t pid) {
    outcome.status = wait_for(pid);
    read_file("ctl.out", outcome.out, sizeof outcome.out);
    read_file("ctl.err", outcome.err, sizeof outcome.err);
    json_decref(outcome.json);
    outcome.json = json_loads(outcome.out, 0, NULL);
    return &outcome;
}

json_t *json_of(const struct outcome *run) {
    if (run->status != 0 || !run->json)
        printf("gpucachectl ended with status %d:\n%s", run->status, run->err);
    REQUIRE(run->status == 0 && run->json);
    return run->json;
}

uint64_t count_at(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    if (!json_is_integer(value))
        test_abandon(key, __FILE__, __LINE__);
    return (uint64_t)json_integer_value(value);
}

json_t *item_at(const json_t *object, const char *key, size_t index) {
    json_t *item = json_array_get(json_object_get(object, key), index);
    if (!item)
        test_abandon(key, __FILE__, __LINE__);
    return item;
}

const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    if (!text)
        test_abandon(key, __FILE__, __LINE__);
    return text;
}

json_t *host_in(const json_t *stats) {
    for (size_t i = 0;; i++)
        if (strcmp(text_at(item_at(stats, "memories", i), "name"), "host") == 0)
            return item_at(stats, "memories", i);
}
