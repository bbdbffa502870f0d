#include "client/src/base/deadline.h"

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

void deadline_set_interrupt(int (*should_stop)(void *context), void *context) {
    state_lock();
    interrupt = (struct interrupt){should_stop, context};
    state_unlock();
}

struct deadline deadline_start(uint64_t wait_ms) {
    const uint64_t now_ms = clock_ms();
    return (struct deadline){.at_ms = time_after(now_ms, wait_ms),
                             .next_poll_ms = now_ms + POLL_MS};
}

struct deadline deadline_of_allocation(const struct options *options) {
    struct deadline deadline = deadline_start(options->wait_ms);
    deadline.daemon_wait_ms = options->daemon_wait_ms;
    return deadline;
}

uint64_t deadline_left_ms(const struct deadline *deadline) {
    return deadline->at_ms == TIME_NEVER ? TIME_NEVER : excess(deadline->at_ms, clock_ms());
}

int deadline_poll(struct deadline *deadline, struct error *error) {
    if (!deadline->is_interrupted && clock_ms() >= deadline->next_poll_ms) {
        state_lock();
        const struct interrupt asked = interrupt;
        state_unlock();
        deadline->is_interrupted = asked.should_stop && asked.should_stop(asked.context);
        deadline->next_poll_ms = clock_ms() + POLL_MS;
    }
    return deadline->is_interrupted ? error_set(error, -EINTR, "the wait was interrupted") : 0;
}

int deadline_pause(struct deadline *deadline, struct error *error) {
    sleep_us(1000L * PAUSE_MS);
    return deadline_poll(deadline, error);
}
