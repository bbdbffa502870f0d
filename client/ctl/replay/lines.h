/* The lines of a stream that is plain text or xz. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "common/error.h"

enum { LINE_BYTES_MAX = 64 << 10 };

struct line {
    const char *text; /* without its end, NUL-terminated; valid until the next call */
    size_t length;
    uint32_t number; /* from 1 */
    bool ended;      /* false for a last line that just stops */
};

struct lines;

/* Returns 0 or a negative errno value. The caller still owns `file`. */
int lines_open(struct lines **lines, FILE *file, struct error *error);
void lines_close(struct lines *lines);

/* LF, CRLF and CR each end a line. Returns 1, 0 after the last line, or a negative errno value. */
int lines_next(struct lines *lines, struct line *line, struct error *error);
