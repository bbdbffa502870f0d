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

void log_setup(const char *program, enum log_level most_verbose) {
    log_program = program;
    log_most_verbose = most_verbose;
}

int write_quietly(int descriptor, const void *bytes, size_t size) {
    sigset_t raised, before;
    sigemptyset(&raised);
    sigaddset(&raised, SIGPIPE);
    sigaddset(&raised, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &raised, &before);
    int r = 0;
    for (size_t done = 0; done < size && r == 0;) {
        const ssize_t written =
            TEMP_FAILURE_RETRY(write(descriptor, (const char *)bytes + done, size - done));
        if (written < 0)
            r = -errno;
        else
            done += (size_t)written;
    }
    if (r == -EPIPE || r == -EFBIG)
        sigtimedwait(&raised, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return r;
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
    write_quietly(STDERR_FILENO, line, length);
}
