#include "client/ctl/run/uncounted.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "common/coverage.h"
#include "common/log.h"
#include "common/text.h"

enum { DEPTH_MAX = 64, TOLD_MAX = 16, PAUSE_MS_MIN = 20, PAUSE_MS_MAX = 5000 };

struct process {
    pid_t parent;
    char name[64];
};

/* Returns the length, or 0. What is left of `text` is zeros. */
static size_t read_start(pid_t pid, const char *name, char *text, size_t capacity) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    memset(text, 0, capacity);
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = file < 0 ? 0 : read(file, text, capacity - 1);
    if (file >= 0)
        close(file);
    return length > 0 ? (size_t)length : 0;
}

static bool read_process(pid_t pid, struct process *process) {
    char text[256];
    read_start(pid, "stat", text, sizeof text);
    const char *start = strchr(text, '('), *end = strrchr(text, ')');
    if (!start || !end || strlen(end) < sizeof ") S")
        return false;
    snprintf(process->name, sizeof process->name, "%.*s", (int)(end - start - 1), start + 1);
    process->parent = (pid_t)strtol(end + strlen(") S"), NULL, 10);
    return true;
}

static bool is_runner(pid_t pid, const struct process *process) {
    char words[1024];
    return strcmp(process->name, "gpucachectl") == 0 &&
           memmem(words, read_start(pid, "cmdline", words, sizeof words), "\0run", sizeof "\0run");
}

static bool is_below(pid_t runner, struct process process) {
    for (unsigned depth = 0; depth < DEPTH_MAX && process.parent > 0; depth++) {
        const pid_t parent = process.parent;
        if (parent == runner)
            return true;
        if (!read_process(parent, &process))
            return false;
        if (!runner && is_runner(parent, &process))
            return true;
    }
    return false;
}

/* A command that took the place of its gpucachectl is below none, but shows by the shim. */
void uncounted_find(pid_t runner, void (*visit)(const struct uncounted *process, void *context),
                    void *context) {
    DIR *all = opendir("/proc");
    for (const struct dirent *entry; all && (entry = readdir(all));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct process process;
        if (pid <= 0 || !read_process(pid, &process) || strcmp(process.name, "gpucached") == 0)
            continue;
        const bool is_in_job = is_below(runner, process);
        const char *why = is_in_job || !runner ? coverage_gap(pid, is_in_job) : NULL;
        if (why)
            visit(&(struct uncounted){pid, process.name, why}, context);
    }
    if (all)
        closedir(all);
}

struct told {
    unsigned count;
    pid_t pids[TOLD_MAX];
};

static void tell_once(const struct uncounted *process, void *context) {
    struct told *told = context;
    for (unsigned i = 0; i < told->count; i++)
        if (told->pids[i] == process->pid)
            return;
    if (told->count == TOLD_MAX)
        return;
    told->pids[told->count++] = process->pid;
    log_warning("the GPU memory of pid %d (%s) is not counted: %s", process->pid,
                CLEAN(process->name), process->why);
}

/* Most programs start CUDA early. On a crowded node it looks less often. */
static void *watch(void *unused) {
    (void)unused;
    struct told told = {0};
    for (uint64_t pause_ms = PAUSE_MS_MIN; told.count < TOLD_MAX;) {
        sleep_us((long)pause_ms * 1000);
        const uint64_t started_ms = clock_ms();
        uncounted_find(getpid(), tell_once, &told);
        pause_ms = max_u64(min_u64(pause_ms * 3 / 2, PAUSE_MS_MAX), 20 * (clock_ms() - started_ms));
    }
    return NULL;
}

void uncounted_watch(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, watch, NULL) == 0)
        pthread_detach(thread);
}
