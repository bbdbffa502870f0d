/* The lock of the library's shared state, and the conditions that its threads wait for.
 *
 * Locks are taken in this order: flush_lock, close_lock, peer_lock, send_lock, and this one, which
 * comments call "the lock". It is never held across a CUDA call or a send, so the thread that reads
 * the socket never waits for either. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/macros.h"

struct state {
    pthread_mutex_t lock;
    pthread_cond_t answered, closer_wanted, sweeper_wanted;
    unsigned wakes; /* that are due when the lock is released */
    atomic_bool exiting;
};

extern struct state state;

/* Also for a forked child. */
void state_init(void);

static inline void state_lock(void) {
    pthread_mutex_lock(&state.lock);
}

void state_unlock(void);

/* By some thread. For assertions: if it is not, it is taken. */
static inline bool mutex_is_held(pthread_mutex_t *mutex) {
    return pthread_mutex_trylock(mutex) != 0;
}

static inline bool state_is_locked(void) {
    return mutex_is_held(&state.lock);
}

/* Waits with the lock held. Returns false at the deadline. */
bool state_wait(pthread_cond_t *condition, uint64_t deadline_ms);

enum wake { WAKE_CALLERS = 1, WAKE_CLOSER = 2, WAKE_SWEEPER = 4 };

/* With the lock held. It takes effect at the unlock: a thread woken sooner would only find the lock
 * taken, and sleep again. */
static inline void state_wake(enum wake whom) {
    DEBUG_ASSERT(state_is_locked());
    state.wakes |= whom;
}

static inline bool process_is_exiting(void) {
    return state.exiting;
}
