/* The arenas' lock. It is held for tens of nanoseconds, so releasing it is one plain store, and a
 * waiter spins, then yields, then naps. Zeroed, it is free. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "common/macros.h"

struct lock {
    atomic_uint is_held;
};

void lock_wait(struct lock *lock);

ALWAYS_INLINE bool lock_try(struct lock *lock) {
    return !atomic_exchange(&lock->is_held, 1);
}

ALWAYS_INLINE void lock_acquire(struct lock *lock) {
    if (UNLIKELY(!lock_try(lock)))
        lock_wait(lock);
}

ALWAYS_INLINE void lock_release(struct lock *lock) {
    atomic_store_explicit(&lock->is_held, 0, memory_order_release);
}
