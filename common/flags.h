/* Reading a command line. */
#pragma once

#include <getopt.h>
#include <stdint.h>

#include "common/error.h"

enum { FLAGS_END = -1, FLAGS_OPERAND = 1, FLAGS_WRONG = '?' };

/* As getopt_long(), with -h and with the operands in their order. A flag must be written in full,
 * or a later one could change what a script's abbreviation means. `error` explains FLAGS_WRONG. */
int flags_next(int argc, char **argv, const struct option *options, struct error *error);

/* The name that a mistyped word is nearest to, of those that have been offered. */
struct guess {
    const char *typed, *name;
    uint64_t distance;
};
void guess_offer(struct guess *guess, const char *name);
