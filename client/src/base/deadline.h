/* How long a request may still wait for other processes, and whether its thread wants to stop. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "common/options.h"

struct deadline {
    uint64_t at_ms;
    uint64_t next_poll_ms;   /* of the function given to gpucache_set_interrupt() */
    uint64_t daemon_wait_ms; /* left to wait for one, if only that can allow the request */
    bool is_interrupted;
    bool has_met_daemon; /* so one that is missing now was lost between two of its leases */
};

void deadline_set_interrupt(int (*should_stop)(void *context), void *context);

struct deadline deadline_start(uint64_t wait_ms);
struct deadline deadline_of_allocation(const struct options *options);
/* TIME_NEVER for a wait without end. */
uint64_t deadline_left_ms(const struct deadline *deadline);

/* These may call the application, so no lock may be held. Each returns 0, or -EINTR from then on.
 * The second first sleeps a little, for a wait that has no daemon to end it. */
int deadline_poll(struct deadline *deadline, struct error *error);
int deadline_pause(struct deadline *deadline, struct error *error);
