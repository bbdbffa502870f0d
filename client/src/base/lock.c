#include "client/src/base/lock.h"

#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SPINS = 256, YIELDS = 16, NAP_NS = 50000 };

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void lock_wait(struct lock *lock) {
    for (unsigned tries = 0;
         atomic_load_explicit(&lock->is_held, memory_order_relaxed) || !lock_try(lock);) {
        if (tries < SPINS)
            relax();
        else if (tries < SPINS + YIELDS)
            sched_yield();
        else /* lets a holder of lower priority run; unlike libc's wrapper, no cancellation point */
            syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = NAP_NS}, NULL);
        tries += tries < SPINS + YIELDS;
    }
}
