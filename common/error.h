/* A failure in words. Text that does not fit is cut. */
#pragma once

#include <errno.h>

#include "common/macros.h"

struct error {
    char text[2048];
};

/* Returns `code`, so that a function can fail in one statement. */
int error_set(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);
void error_append(struct error *error, const char *format, ...) PRINTF_LIKE(2);
/* Puts context before the text that is there. */
int error_prefix(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);

static inline int out_of_host_memory(struct error *error) {
    error_set(error, 0, "out of host memory");
    return -ENOMEM;
}
