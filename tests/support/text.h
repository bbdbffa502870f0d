/* Making texts, and looking into them. */
#pragma once

#include <stddef.h>

#include "tests/support/runner.h"

/* What printf() makes. Valid for the next 15 calls. */
__attribute__((format(printf, 1, 2))) const char *text_of(const char *format, ...);
/* The first 64 KiB of the file that this environment variable names. Valid until the next call. */
char *text_of_file_in(const char *variable);
size_t count_in(const char *text, const char *part);

#define CHECK_SAYS(text, ...) CHECK_HAS(text, text_of(__VA_ARGS__))
#define CHECK_LACKS(text, part) CHECK_EQ(count_in(text, part), 0)
#define CHECK_LINES(text, count) CHECK_EQ(count_in(text, "\n"), count)
