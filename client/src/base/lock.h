/* The arenas' lock. It is held for tens of nanoseconds, so releasing it is one plain store, and a
 * waiter spins, then yields, then naps. Zeroed, it is free.
 *
 * It is biased: a thread that has taken it many times in a row becomes its owner, and then enters
 * with no atomic instruction. The rare visitor ends that, and pays for a membarrier().
 *
 * An owner can take a pass, under a key of its choice. It then enters by showing the key, without
 * reading the lock, until the pass is revoked: by a visitor, or for any other cause. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/macros.h"

enum { LOCK_PASSES = 2 };

/* A thread that may own locks. It outlives the thread, since a lock may still name it. */
struct lock_user {
    _Alignas(64) atomic_uint is_inside;        /* of a lock that it owns */
    atomic_uint is_in_gate;                    /* see stream/gate.h */
    _Atomic(const void *) passes[LOCK_PASSES]; /* a key, or if revoked the user's own address */
    atomic_bool is_taken;
    struct lock_user *next;
};

struct lock {
    atomic_uint is_held;
    unsigned streak; /* of `last` */
    _Atomic(struct lock_user *) owner;
    const struct lock_user *last;
};

/* So many, that visitors cost an owner less than the atomic instructions would. */
enum { LOCK_STREAK = 4096 };

/* The calling thread's, which it must end before it exits. NULL if memory runs out. */
struct lock_user *lock_user_begin(void);
void lock_user_end(void);
/* Returns once each thread that was in the gate has left it. */
void lock_users_await_gate(void);
/* It does not wait for those who are inside. */
void lock_users_revoke_passes(void);

/* Until then no lock has an owner. The kernel takes some milliseconds over it. */
void locks_allow_bias(void);

void lock_wait(struct lock *lock);
void lock_end_bias(struct lock *lock);
void lock_begin_bias(struct lock *lock, struct lock_user *user);

ALWAYS_INLINE void lock_acquire(struct lock *lock) {
    if (UNLIKELY(atomic_exchange(&lock->is_held, 1)))
        lock_wait(lock);
    if (UNLIKELY(atomic_load_explicit(&lock->owner, memory_order_relaxed)))
        lock_end_bias(lock);
}

/* The word that says that the caller is inside, whichever way it came. */
typedef atomic_uint *lock_hold;

ALWAYS_INLINE void lock_leave(lock_hold hold) {
    atomic_store_explicit(hold, 0, memory_order_release);
}

ALWAYS_INLINE void lock_release(struct lock *lock) {
    lock_leave(&lock->is_held);
}

/* False unless the caller owns it. A thread is inside one lock at a time by this way. */
ALWAYS_INLINE bool lock_enter_as_owner(struct lock *lock, struct lock_user *user) {
    atomic_store_explicit(&user->is_inside, 1, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst); /* a visitor's membarrier() makes it a real one */
    if (LIKELY(atomic_load_explicit(&lock->owner, memory_order_acquire) == user))
        return true;
    lock_leave(&user->is_inside);
    return false;
}

/* For the calling thread's. */
ALWAYS_INLINE void lock_drop_pass(struct lock_user *user, unsigned pass) {
    atomic_store_explicit(&user->passes[pass], user, memory_order_relaxed);
}

/* False unless the caller owns the lock. The caller then checks for its other causes to revoke. */
ALWAYS_INLINE bool lock_take_pass(const struct lock *lock, struct lock_user *user, unsigned pass,
                                  const void *key) {
    if (atomic_load_explicit(&lock->owner, memory_order_relaxed) != user)
        return false;
    if (atomic_load_explicit(&user->passes[pass], memory_order_relaxed) != key)
        user->passes[pass] = key;
    if (LIKELY(lock->owner == user)) /* or a visitor may have come too early to revoke it */
        return true;
    lock_drop_pass(user, pass);
    return false;
}

/* Into the lock that the pass was taken for. */
ALWAYS_INLINE bool lock_enter_by_pass(struct lock_user *user, unsigned pass, const void *key) {
    atomic_store_explicit(&user->is_inside, 1, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (LIKELY(user->passes[pass] == key))
        return true;
    lock_leave(&user->is_inside);
    return false;
}

/* By either way. It counts towards owning the lock. */
ALWAYS_INLINE lock_hold lock_enter(struct lock *lock, struct lock_user *user) {
    if (lock_enter_as_owner(lock, user))
        return &user->is_inside;
    lock_acquire(lock);
    lock->streak = lock->last == user ? lock->streak + 1 : 0;
    lock->last = user;
    if (UNLIKELY(lock->streak == LOCK_STREAK))
        lock_begin_bias(lock, user);
    return &lock->is_held;
}

/* By some thread. For assertions. */
static inline bool lock_is_held(const struct lock *lock) {
    const struct lock_user *last = lock->last;
    return lock->is_held || (last && last->is_inside);
}
