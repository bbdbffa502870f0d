#include "daemon/systemd/watchdog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>

#include "common/bytes.h"
#include "common/log.h"

enum { FEEDS_PER_TIMEOUT = 3 };

void watchdog_feed(const struct watchdog *watchdog) {
    if (watchdog->timeout_ms)
        sd_notify(0, "WATCHDOG=1");
}

static void on_tick(uv_timer_t *timer) {
    struct watchdog *watchdog = CONTAINER_OF(timer, struct watchdog, timer);
    watchdog_feed(watchdog);
    for (unsigned i = 0; i < DEVICES_MAX; i++) {
        struct driver_watch *driver = &watchdog->drivers[i];
        const uint64_t waited_ms = uv_now(timer->loop) - driver->progress_ms;
        if (driver->jobs == 0 || driver->is_reported || waited_ms < watchdog->timeout_ms)
            continue;
        driver->is_reported = true;
        log_error("the driver of %s has not returned for %" PRIu64
                  " ms, so requests that need it fail; see the kernel's log",
                  watchdog->devices[i].name, waited_ms);
        sd_notifyf(0, "STATUS=The driver of %s does not return", watchdog->devices[i].name);
    }
}

void watchdog_start(struct watchdog *watchdog, uv_loop_t *loop, const struct device *devices) {
    *watchdog = (struct watchdog){.devices = devices};
    uv_timer_init(loop, &watchdog->timer);
    uint64_t timeout_us;
    if (!getenv("NOTIFY_SOCKET") || sd_watchdog_enabled(0, &timeout_us) <= 0)
        return;
    watchdog->timeout_ms = max_u64(timeout_us / 1000, FEEDS_PER_TIMEOUT);
    uv_timer_start(&watchdog->timer, on_tick, 0, watchdog->timeout_ms / FEEDS_PER_TIMEOUT);
}

void watchdog_work_began(struct watchdog *watchdog, unsigned memory) {
    if (watchdog->drivers[memory].jobs++ == 0)
        watchdog->drivers[memory].progress_ms = uv_now(watchdog->timer.loop);
}

void watchdog_work_ended(struct watchdog *watchdog, unsigned memory) {
    struct driver_watch *driver = &watchdog->drivers[memory];
    driver->jobs--;
    driver->progress_ms = uv_now(watchdog->timer.loop);
    if (!driver->is_reported)
        return;
    driver->is_reported = false;
    log_info("the driver of %s has returned", watchdog->devices[memory].name);
    sd_notify(0, "STATUS=");
}
