/* The arenas' lock: a futex whose uncontended path is inline. Zeroed, it is free. */
#pragma once

#include <stdatomic.h>

#include "common/macros.h"

struct lock {
    atomic_uint state;
};
enum { LOCK_FREE, LOCK_HELD, LOCK_AWAITED };

void lock_wait(struct lock *lock);
void lock_wake(struct lock *lock);

ALWAYS_INLINE void lock_acquire(struct lock *lock) {
    unsigned expected = LOCK_FREE;
    if (UNLIKELY(!atomic_compare_exchange_strong(&lock->state, &expected, LOCK_HELD)))
        lock_wait(lock);
}

ALWAYS_INLINE void lock_release(struct lock *lock) {
    if (UNLIKELY(atomic_exchange_explicit(&lock->state, LOCK_FREE, memory_order_release) ==
                 LOCK_AWAITED))
        lock_wake(lock);
}
