/* What gpucachectl's commands take and return. To add one, give it a row in main.c. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/error.h"

enum exit_status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_NO_DAEMON = 3, /* or no such memory */
    STATUS_OUT_OF_MEMORY = 4,
    STATUS_BAD_INPUT = 5,
};

enum { PASSES_MAX = 10000 };

/* What was not given is NULL, false or 0. */
struct arguments {
    const char *socket, *memory, *options;
    unsigned passes;
    bool json, cache_only;
    char *const *files;
    size_t file_count;
};

/* Each returns an exit_status, and unless that is STATUS_OK says why in `error`. */
int command_stats(const struct arguments *arguments, struct error *error);
int command_trim(const struct arguments *arguments, struct error *error);
int command_inspect(const struct arguments *arguments, struct error *error);
int command_replay(const struct arguments *arguments, struct error *error);
int command_take_turns(const struct arguments *arguments, struct error *error);
