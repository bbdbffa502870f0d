/* The gate that a program's calls pass under --swap. While it is closed, memory may be asleep.
 *
 * Each thread has a count of its own, which is odd while it is inside. It raises the count and then
 * reads the flags, with no barrier between; whoever closes the gate has the kernel supply that. */
#pragma once

#include <cuda.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/macros.h"

enum gate_flag {
    GATE_CLOSED = 1,
    GATE_STAMP = 2,   /* the next call is to be noted as activity */
    GATE_TORTURE = 4, /* see pause_for_torture() */
    GATE_FENCE = 8,   /* the kernel has no membarrier, so each call has a barrier of its own */
};

struct passer {
    _Alignas(64) _Atomic uint64_t count;
    atomic_bool is_taken;
    struct passer *next;
};

extern atomic_uint gate_flags __attribute__((visibility("hidden")));
extern __thread struct passer *gate_passer
    __attribute__((tls_model("initial-exec"), visibility("hidden")));

/* ---- For the program's threads ---- */

/* False if the thread is inside already, or if there is more to do than to count. */
static inline bool gate_enter_quickly(void) {
    struct passer *self = gate_passer;
    if (UNLIKELY(!self))
        return false;
    const uint64_t count = atomic_load_explicit(&self->count, memory_order_relaxed);
    if (UNLIKELY(count & 1))
        return false;
    atomic_store_explicit(&self->count, count + 1, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (LIKELY(!atomic_load_explicit(&gate_flags, memory_order_acquire)))
        return true;
    atomic_store_explicit(&self->count, count + 2, memory_order_release);
    return false;
}

/* It does nothing outside. */
static inline void gate_leave(void) {
    struct passer *self = gate_passer;
    const uint64_t count = atomic_load_explicit(&self->count, memory_order_relaxed);
    atomic_store_explicit(&self->count, (count + 1) & ~(uint64_t)1, memory_order_release);
}

bool gate_is_inside(void);
/* Wakes the process if need be. Unless it `must`, it waits for room only as an allocation does.
 * After a failure the thread is outside. No lock may be held. */
CUresult gate_enter(bool must);
/* Around a wait for memory, during which the process may sleep. The first says whether the thread
 * was inside, and the second takes that. */
bool gate_step_out(void);
CUresult gate_step_in(bool was_inside);

/* ---- For whoever closes it ---- */

/* Before the library is asked for any piece. */
void gate_start(void);
void gate_want_stamp(void);
/* It falls short by a tick at most. */
uint64_t gate_last_call_ms(void);

/* A thread that finds the gate closed waits for this lock, which the next two need. */
void gate_lock(void);
void gate_unlock(void);
void gate_close(void);
void gate_open(void);
/* Returns whether no thread is inside. The sum changes with each entry and exit. */
bool gate_is_empty(uint64_t *sum);
