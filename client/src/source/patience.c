#include "client/src/source/patience.h"

#include "client/src/process.h"
#include "client/src/source/state.h"
#include "client/src/thread.h"
#include "common/clock.h"

enum { POLL_MS = 50, PAUSE_MS = 20 };

/* Under the source's lock. A forked child keeps it. */
static struct interrupt {
    int (*should_stop)(void *context);
    void *context;
} interrupt;

int gpucache_set_interrupt(int (*should_stop)(void *context), void *context) {
    API_CALL(call);
    const int r = process_init(&call.error);
    if (r < 0)
        return api_result(&call, r);
    source_lock();
    interrupt = (struct interrupt){should_stop, context};
    source_unlock();
    return 0;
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
        source_lock();
        const struct interrupt asked = interrupt;
        source_unlock();
        patience->is_interrupted = asked.should_stop && asked.should_stop(asked.context);
        patience->next_poll_ms = clock_ms() + POLL_MS;
    }
    return patience->is_interrupted ? error_set(error, -EINTR, "the wait was interrupted") : 0;
}

int patience_pause(struct patience *patience, struct error *error) {
    sleep_us(1000L * PAUSE_MS);
    return patience_poll(patience, error);
}
