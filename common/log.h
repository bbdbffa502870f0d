/* Lines on stderr. Each is one write, is cleaned of control characters, and raises no SIGPIPE. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "common/macros.h"

enum log_level { LOG_LEVEL_ERROR, LOG_LEVEL_WARNING, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };

/* Before any thread starts. The defaults are "gpucache" and LOG_LEVEL_INFO. */
void log_setup(const char *program, enum log_level most_verbose);
/* If stderr is a file, it is emptied when it has grown past this; 0 for no limit. */
void log_limit(uint64_t bytes);

/* Before any thread starts: lines go to `take` in place of stderr. */
void log_divert(void (*take)(const char *line, size_t length));

void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);
#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* Writes all of `bytes` without raising SIGPIPE or SIGXFSZ. Returns 0 or a negative errno value. */
int write_quietly(int descriptor, const void *bytes, size_t size);
int fwrite_quietly(FILE *file, const void *bytes, size_t size);
