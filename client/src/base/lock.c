#include "client/src/base/lock.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    SPINS = 256,
    YIELDS = 16,
    NAP_NS = 50000,
    TICK_NS = 20000000, /* longer than any store stays unseen */
};

static __thread struct lock_user *self __attribute__((tls_model("initial-exec")));
static _Atomic(struct lock_user *) users; /* the list only grows */
static atomic_bool has_barrier;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Unlike libc's wrapper, it is no cancellation point. */
static void nap(long nanoseconds) {
    struct timespec left = {.tv_nsec = nanoseconds};
    while (syscall(SYS_nanosleep, &left, &left) != 0 && errno == EINTR)
        continue;
}

static void wait_until_clear(const atomic_uint *word) {
    for (unsigned tries = 0; *word;) {
        if (tries < SPINS)
            relax();
        else if (tries < SPINS + YIELDS)
            sched_yield();
        else /* lets a holder of lower priority run */
            nap(NAP_NS);
        tries += tries < SPINS + YIELDS;
    }
}

void lock_wait(struct lock *lock) {
    do
        wait_until_clear(&lock->is_held);
    while (atomic_exchange(&lock->is_held, 1));
}

static bool membarrier(int command) {
    const bool works = syscall(SYS_membarrier, command, 0, 0) == 0;
    has_barrier = works;
    return works;
}

void locks_allow_bias(void) {
    membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void lock_begin_bias(struct lock *lock, struct lock_user *user) {
    lock->streak = 0;
    if (has_barrier)
        atomic_store_explicit(&lock->owner, user, memory_order_relaxed);
}

static void revoke_passes(struct lock_user *user) {
    for (unsigned pass = 0; pass < LOCK_PASSES; pass++)
        user->passes[pass] = user;
}

void lock_end_bias(struct lock *lock) {
    struct lock_user *owner = atomic_load_explicit(&lock->owner, memory_order_relaxed);
    if (owner == self)
        return;
    atomic_store(&lock->owner, NULL);
    revoke_passes(owner);
    /* Afterwards the owner either has seen that, or shows that it is inside. A program may forbid
     * the call at any time, with seccomp. */
    if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
        nap(TICK_NS);
    wait_until_clear(&owner->is_inside);
}

struct lock_user *lock_user_begin(void) {
    for (self = users; self; self = self->next)
        if (!self->is_taken && !atomic_exchange(&self->is_taken, true))
            return self;
    if (!(self = aligned_alloc(alignof(struct lock_user), sizeof *self)))
        return NULL;
    *self = (struct lock_user){.is_taken = true, .next = users};
    revoke_passes(self);
    while (!atomic_compare_exchange_weak(&users, &self->next, self))
        continue;
    return self;
}

/* The thread may have been cancelled in the gate. */
void lock_user_end(void) {
    self->is_in_gate = 0;
    revoke_passes(self);
    self->is_taken = false;
    self = NULL;
}

void lock_users_await_gate(void) {
    for (const struct lock_user *user = users; user; user = user->next)
        wait_until_clear(&user->is_in_gate);
}

void lock_users_revoke_passes(void) {
    for (struct lock_user *user = users; user; user = user->next)
        revoke_passes(user);
}
