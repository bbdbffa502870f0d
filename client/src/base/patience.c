#include "client/src/base/patience.h"

#include <errno.h>

#include "client/src/base/state.h"
#include "common/bytes.h"
#include "common/clock.h"

enum { POLL_MS = 50, PAUSE_MS = 20 };

/* Under the lock. A forked child keeps it. */
static struct interrupt {
    int (*should_stop)(void *context);
    void *context;
} interrupt;

void patience_set_interrupt(int (*should_stop)(void *context), void *context) {
    state_lock();
    interrupt = (struct interrupt){should_stop, context};
    state_unlock();
}

struct patience patience_start(uint64_t wait_ms) {
    const uint64_t now_ms = clock_ms();
    return (struct patience){.deadline_ms = time_after(now_ms, wait_ms),
                             .next_poll_ms = now_ms + POLL_MS};
}

uint64_t patience_left_ms(const struct patience *patience) {
    return patience->deadline_ms == TIME_NEVER ? TIME_NEVER
                                               : excess(patience->deadline_ms, clock_ms());
}

int patience_poll(struct patience *patience, struct error *error) {
    if (!patience->is_interrupted && clock_ms() >= patience->next_poll_ms) {
        state_lock();
        const struct interrupt asked = interrupt;
        state_unlock();
        patience->is_interrupted = asked.should_stop && asked.should_stop(asked.context);
        patience->next_poll_ms = clock_ms() + POLL_MS;
    }
    return patience->is_interrupted ? error_set(error, -EINTR, "the wait was interrupted") : 0;
}

int patience_pause(struct patience *patience, struct error *error) {
    sleep_us(1000L * PAUSE_MS);
    return patience_poll(patience, error);
}
