/* The examples check what they show. A failed check ends the program with status 1. */
#pragma once

#include <gpucache.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)

static inline void expect(bool holds, const char *condition, const char *file, int line) {
    if (holds)
        return;
    fprintf(stderr, "%s:%d: expected %s\ngpucache's last error: %s\n", file, line, condition,
            gpucache_last_error());
    exit(1);
}
