/* What the clients hold, added up for each user or each process. */
#pragma once

#include <stdbool.h>

#include "proto/wire.h"

enum grouping { BY_NOTHING, BY_USER, BY_CLIENT };

/* In one memory. The texts belong to the statistics. */
struct holding {
    const char *memory, *name; /* a user's has no name, and no pid */
    uint32_t uid, pid;
    uint64_t held, live, idle, clients; /* held: leased, pending and orphaned */
};

/* The largest first, for free(); NULL without host memory. */
struct holding *holdings_of(const Wire__Stats *stats, enum grouping grouping, size_t *count);
