#include "client/src/diagnostics/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client/src/base/state.h"
#include "common/descriptor.h"
#include "common/log.h"
#include "common/text.h"

enum { ROW_BYTES_MAX = 160 };

/* It lasts as long as the process, so that a pool opened later continues the file. */
struct trace {
    struct list link;
    char path[OPTION_TEXT_BYTES], memory[16];
    pthread_mutex_t lock;
    int descriptor; /* -1 in a forked child, until it writes */
    bool has_failed;
    size_t used;
    char buffer[64 << 10];
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list traces = LIST_INIT(traces);

/* "use.csv" becomes "use.PID.cuda0.csv". */
static int create_file(struct trace *trace, struct error *error) {
    const char *slash = strrchr(trace->path, '/'), *dot = strrchr(trace->path, '.');
    const char *file_name = slash ? slash + 1 : trace->path;
    const bool has_extension = dot && dot > file_name;
    const int stem = (int)(has_extension ? (size_t)(dot - trace->path) : strlen(trace->path));
    const int kind = (int)strcspn(trace->memory, ":");
    char name[OPTION_TEXT_BYTES + 64];
    snprintf(name, sizeof name, "%.*s%s%d.%.*s%s%s", stem, trace->path, *file_name ? "." : "",
             getpid(), kind, trace->memory, trace->memory + kind + (trace->memory[kind] == ':'),
             has_extension ? dot : ".csv");
    trace->descriptor =
        DESCRIPTOR_OF(open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0644));
    if (trace->descriptor < 0)
        return error_set(error, -EINVAL,
                         "the trace %s cannot be created: %s; give `trace` a path in a folder that "
                         "you can write to",
                         CLEAN(name), strerror(errno));
    trace->used =
        (size_t)snprintf(trace->buffer, ROW_BYTES_MAX, "Thread,Time,Action,Pointer,Size,Stream\n");
    return 0;
}

static int add_trace(struct trace **added, const char *path, const char *memory,
                     struct error *error) {
    struct trace *trace = calloc(1, sizeof *trace);
    if (!trace)
        return out_of_host_memory(error);
    snprintf(trace->path, sizeof trace->path, "%s", path);
    snprintf(trace->memory, sizeof trace->memory, "%s", memory);
    pthread_mutex_init(&trace->lock, NULL);
    const int r = create_file(trace, error);
    if (r < 0) {
        free(trace);
        return r;
    }
    list_append(&traces, &trace->link);
    *added = trace;
    return 0;
}

int trace_open(struct trace **found, const char *path, const char *memory, struct error *error) {
    *found = NULL;
    pthread_mutex_lock(&list_lock);
    LIST_FOR_EACH (struct trace, trace, &traces, link)
        if (strcmp(trace->path, path) == 0 && strcmp(trace->memory, memory) == 0)
            *found = trace;
    const int r = *found ? 0 : add_trace(found, path, memory, error);
    pthread_mutex_unlock(&list_lock);
    return r;
}

static void flush(struct trace *trace) {
    const int r =
        trace->has_failed ? 0 : write_quietly(trace->descriptor, trace->buffer, trace->used);
    trace->used = 0;
    if (r < 0) {
        trace->has_failed = true;
        log_warning("the trace of %s in %s stops here: %s", trace->memory, trace->path,
                    strerror(-r));
    }
}

static void add_row(struct trace *trace, const struct observation *seen) {
    static const char *const actions[] = {[GPUCACHE_ALLOCATED] = "allocate",
                                          [GPUCACHE_FREED] = "free",
                                          [GPUCACHE_FAILED] = "allocate failure"};
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const int second = (int)(now.tv_sec % 86400); /* UTC */
    trace->used += (size_t)snprintf(trace->buffer + trace->used, ROW_BYTES_MAX,
                                    "%d,%02d:%02d:%02d.%06ld,%s,%p,%" PRIu64 ",%#" PRIxPTR "\n",
                                    gettid(), second / 3600, second / 60 % 60, second % 60,
                                    now.tv_nsec / 1000, actions[seen->action], seen->ptr,
                                    seen->requested, (uintptr_t)seen->stream);
}

void trace_write(struct trace *trace, const struct observation *observation) {
    struct error error;
    pthread_mutex_lock(&trace->lock);
    if (trace->descriptor < 0 && !trace->has_failed && create_file(trace, &error) < 0) {
        trace->has_failed = true;
        log_warning("%s", error.text);
    }
    add_row(trace, observation);
    if (trace->used > sizeof trace->buffer - ROW_BYTES_MAX || process_is_exiting())
        flush(trace);
    pthread_mutex_unlock(&trace->lock);
}

void traces_flush(void) {
    pthread_mutex_lock(&list_lock);
    LIST_FOR_EACH (struct trace, trace, &traces, link) {
        pthread_mutex_lock(&trace->lock);
        flush(trace);
        pthread_mutex_unlock(&trace->lock);
    }
    pthread_mutex_unlock(&list_lock);
}

void traces_before_fork(void) {
    pthread_mutex_lock(&list_lock);
}

void traces_after_fork(bool is_child) {
    LIST_FOR_EACH (struct trace, trace, &traces, link) {
        if (!is_child)
            break;
        pthread_mutex_init(&trace->lock, NULL);
        if (trace->descriptor >= 0)
            close(trace->descriptor);
        trace->descriptor = -1;
        trace->used = 0;
    }
    pthread_mutex_unlock(&list_lock);
}
