/* systemd's watchdog. The loop itself feeds it, so a loop that is stuck gets the daemon replaced.
 *
 * A worker that is stuck in the driver does not: the other memories are still served, the new
 * daemon would meet the same driver, and the old one could not even be killed. It is reported. */
#pragma once

#include <uv.h>

#include "daemon/backend/backend.h"

struct watchdog {
    uint64_t timeout_ms; /* 0 if nobody watches */
    uv_timer_t timer;
    const struct device *devices;
    struct driver_watch {
        unsigned jobs;
        uint64_t progress_ms;
        bool is_reported;
    } drivers[DEVICES_MAX];
};

/* Sets no timer unless systemd asks for it, so that an idle daemon sleeps. */
void watchdog_start(struct watchdog *watchdog, uv_loop_t *loop, const struct device *devices);
void watchdog_feed(const struct watchdog *watchdog);
void watchdog_work_began(struct watchdog *watchdog, unsigned memory);
void watchdog_work_ended(struct watchdog *watchdog, unsigned memory);
