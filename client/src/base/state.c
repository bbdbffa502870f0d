#include "client/src/base/state.h"

#include <pthread.h>

#include "common/clock.h"

struct state state;

void state_init(void) {
    state = (struct state){.lock = PTHREAD_MUTEX_INITIALIZER,
                           .answered = PTHREAD_COND_INITIALIZER,
                           .closer_wanted = PTHREAD_COND_INITIALIZER,
                           .sweeper_wanted = PTHREAD_COND_INITIALIZER};
}

static unsigned take_wakes(void) {
    DEBUG_ASSERT(state_is_locked());
    const unsigned wakes = state.wakes;
    state.wakes = 0;
    return wakes;
}

static void deliver(unsigned wakes) {
    if (wakes & WAKE_CALLERS)
        pthread_cond_broadcast(&state.answered);
    if (wakes & WAKE_CLOSER)
        pthread_cond_signal(&state.closer_wanted);
    if (wakes & WAKE_SWEEPER)
        pthread_cond_signal(&state.sweeper_wanted);
}

void state_unlock(void) {
    const unsigned wakes = take_wakes();
    pthread_mutex_unlock(&state.lock);
    deliver(wakes);
}

bool state_wait(pthread_cond_t *condition, uint64_t deadline_ms) {
    deliver(take_wakes());
    const struct timespec deadline = timespec_of(deadline_ms);
    if (deadline_ms == TIME_NEVER)
        return pthread_cond_wait(condition, &state.lock) == 0;
    return pthread_cond_clockwait(condition, &state.lock, CLOCK_MONOTONIC, &deadline) == 0;
}
