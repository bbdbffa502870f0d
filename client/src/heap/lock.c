#include "client/src/heap/lock.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SPINS = 200 }; /* the lock is held for tens of nanoseconds, far less than a sleep takes */

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void lock_wait(struct lock *lock) {
    for (int i = 0; i < SPINS; i++) {
        unsigned state = atomic_load_explicit(&lock->state, memory_order_relaxed);
        if (state == LOCK_FREE && atomic_compare_exchange_weak(&lock->state, &state, LOCK_HELD))
            return;
        relax();
    }
    while (atomic_exchange(&lock->state, LOCK_AWAITED) != LOCK_FREE)
        syscall(SYS_futex, &lock->state, FUTEX_WAIT_PRIVATE, LOCK_AWAITED, NULL, NULL, 0);
}

void lock_wake(struct lock *lock) {
    syscall(SYS_futex, &lock->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}
