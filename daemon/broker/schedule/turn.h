/* One request's turn. It must be allowed by its limits, by others' reservations and by the first in
 * line. Then it takes a cached segment or a new one, or has room made. */
#pragma once

#include "daemon/broker/schedule/pressure.h"

enum progress {
    ANSWERED,   /* or with the driver */
    ON_ITS_WAY, /* enough memory is idle, and is being gathered */
    BLOCKED,    /* by memory that is live */
};

struct turn {
    struct waiter *waiter;
    struct memory *memory;
    uint64_t promised;          /* to those ahead, for which memory is being gathered */
    const struct waiter *first; /* the first of those ahead that waits for live memory, or NULL */

    /* What turn_take() has found. */
    struct need need;
    uint64_t lacking;         /* if BLOCKED: what must be freed first */
    const uint64_t *of_limit; /* what is used of the limit that is in its way, or NULL */
    bool is_barred;           /* by `first` */
    bool is_covered;          /* by its own reservation, so that nobody is ahead of it */
};

enum progress turn_take(struct turn *turn);
