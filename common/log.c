#include "common/log.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

static const char *log_program = "gpucache";
static enum log_level log_most_verbose = LOG_LEVEL_INFO;
static uint64_t log_bytes_max;
static void (*log_taker)(const char *line, size_t length);

void log_setup(const char *program, enum log_level most_verbose) {
    log_program = program;
    log_most_verbose = most_verbose;
}

void log_limit(uint64_t bytes) {
    log_bytes_max = bytes;
}

void log_divert(void (*take)(const char *line, size_t length)) {
    log_taker = take;
}

static void keep_within_limit(void) {
    if (log_bytes_max && lseek(STDERR_FILENO, 0, SEEK_END) > (off_t)log_bytes_max &&
        ftruncate(STDERR_FILENO, 0) == 0)
        lseek(STDERR_FILENO, 0, SEEK_SET);
}

/* The signals that a write can raise, and the mask from before they were blocked. */
struct hush {
    sigset_t raised, before;
};

static void hush_begin(struct hush *hush) {
    sigemptyset(&hush->raised);
    sigaddset(&hush->raised, SIGPIPE);
    sigaddset(&hush->raised, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &hush->raised, &hush->before);
}

static int hush_end(const struct hush *hush, int result) {
    if (result == -EPIPE || result == -EFBIG)
        sigtimedwait(&hush->raised, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &hush->before, NULL);
    return result;
}

int write_quietly(int descriptor, const void *bytes, size_t size) {
    struct hush hush;
    hush_begin(&hush);
    int r = 0;
    for (size_t done = 0; done < size && r == 0;) {
        const ssize_t written =
            TEMP_FAILURE_RETRY(write(descriptor, (const char *)bytes + done, size - done));
        if (written < 0)
            r = -errno;
        else
            done += (size_t)written;
    }
    return hush_end(&hush, r);
}

int fwrite_quietly(FILE *file, const void *bytes, size_t size) {
    struct hush hush;
    hush_begin(&hush);
    errno = EIO; /* a stream that is no file may set none */
    return hush_end(&hush, fwrite(bytes, 1, size, file) == size ? 0 : -errno);
}

void log_line(enum log_level level, const char *format, ...) {
    static const char *const labels[] = {"error: ", "warning: ", "", "debug: "};
    if (level > log_most_verbose)
        return;
    char raw[2560], line[sizeof raw + 256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);

    size_t length = (size_t)snprintf(line, 64, "%.32s: %s", log_program, labels[level]);
    text_clean(line + length, sizeof line - length, raw);
    length += strlen(line + length);
    line[length++] = '\n';
    if (log_taker) {
        log_taker(line, length);
        return;
    }
    keep_within_limit();
    write_quietly(STDERR_FILENO, line, length);
}
