#include "daemon/server/log_queue.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"

enum { QUEUE_BYTES = 128 << 10, FLUSH_S = 1 };

struct batch {
    size_t size;
    uint64_t dropped; /* after those that it has */
    char lines[QUEUE_BYTES];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct batch batches[2];
static unsigned filling; /* the other is the writer's */
static bool is_writing;

static void add(const char *line, size_t length) {
    pthread_mutex_lock(&lock);
    struct batch *batch = &batches[filling];
    if (batch->dropped || length > QUEUE_BYTES - batch->size) {
        batch->dropped++;
    } else {
        memcpy(batch->lines + batch->size, line, length);
        batch->size += length;
    }
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

/* Whoever shares the open file may have made it non-blocking. */
static void write_line(const char *line, size_t length) {
    while (length > 0) {
        const ssize_t written = write(STDERR_FILENO, line, length);
        if (written > 0) {
            line += written;
            length -= (size_t)written;
        } else if (errno == EAGAIN || errno == EINTR) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else {
            return;
        }
    }
}

static void write_batch(struct batch *batch) {
    for (const char *line = batch->lines, *end = line + batch->size, *next; line < end;
         line = next) {
        next = (const char *)memchr(line, '\n', (size_t)(end - line)) + 1;
        write_line(line, (size_t)(next - line));
    }
    if (batch->dropped) {
        char line[128];
        write_line(line, (size_t)snprintf(line, sizeof line,
                                          "gpucached: warning: dropped %" PRIu64
                                          " lines here, as the log was blocked\n",
                                          batch->dropped));
    }
    batch->size = 0;
    batch->dropped = 0;
}

static void *write_all(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) {
        while (batches[filling].size == 0)
            pthread_cond_wait(&changed, &lock);
        struct batch *batch = &batches[filling];
        filling = !filling;
        is_writing = true;
        pthread_mutex_unlock(&lock);
        write_batch(batch);
        pthread_mutex_lock(&lock);
        is_writing = false;
        pthread_cond_broadcast(&changed);
    }
    return unused;
}

void log_queue_start(void) {
    struct stat status;
    if (fstat(STDERR_FILENO, &status) < 0 || S_ISREG(status.st_mode))
        return;
    /* It takes no signal, not even the one that stops a background process at a terminal. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, write_all, NULL) == 0) {
        pthread_detach(thread);
        log_divert(add);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void log_queue_flush(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += FLUSH_S;
    pthread_mutex_lock(&lock);
    for (int r = 0; r == 0 && (is_writing || batches[filling].size > 0);)
        r = pthread_cond_timedwait(&changed, &lock, &deadline);
    pthread_mutex_unlock(&lock);
}
