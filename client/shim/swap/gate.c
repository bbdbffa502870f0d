#include "client/shim/swap/gate.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/shim/start.h"
#include "common/cancel.h"
#include "common/clock.h"

enum { SETTLE_US = 20000 }; /* longer than any store stays unseen */

atomic_uint gate_flags;
__thread struct passer *gate_passer __attribute__((tls_model("initial-exec")));

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct passer *_Atomic passers; /* the list only grows */
static _Atomic uint64_t last_call_ms;

/* ---- Threads ---- */

static pthread_key_t key;
static bool has_key;

/* The thread may have been cancelled inside. */
static void end_passer(void *passer) {
    gate_leave();
    gate_passer = NULL;
    ((struct passer *)passer)->is_taken = false;
}

static void make_key(void) {
    has_key = pthread_key_create(&key, end_passer) == 0;
}

static struct passer *take_passer(void) {
    struct passer *passer;
    for (passer = passers; passer; passer = passer->next)
        if (!passer->is_taken && !atomic_exchange(&passer->is_taken, true))
            return passer;
    if (!(passer = aligned_alloc(_Alignof(struct passer), sizeof *passer)))
        return NULL;
    *passer = (struct passer){.is_taken = true, .next = passers};
    while (!atomic_compare_exchange_weak(&passers, &passer->next, passer))
        continue;
    return passer;
}

static bool begin_passer(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    if ((gate_passer = take_passer()) && has_key)
        pthread_setspecific(key, gate_passer);
    return gate_passer;
}

bool gate_is_inside(void) {
    return gate_passer && gate_passer->count & 1;
}

/* ---- Entering ---- */

static void stamp(void) {
    if (!(gate_flags & GATE_STAMP))
        return;
    gate_flags &= ~(unsigned)GATE_STAMP;
    last_call_ms = clock_ms();
    library->swap->note_activity();
}

/* Under the lock nobody is closing the gate, so entering there cannot be missed. */
static bool enter_if_awake(void) {
    gate_lock();
    const bool is_awake = !library->swap->is_quiet();
    if (is_awake) {
        gate_open();
        gate_passer->count++;
    }
    gate_unlock();
    return is_awake;
}

CUresult gate_enter(bool must) {
    NO_CANCEL;
    if (!gate_passer && !begin_passer())
        return CUDA_ERROR_OUT_OF_MEMORY;
    stamp();
    gate_passer->count++;
    if (!(gate_flags & GATE_CLOSED))
        return CUDA_SUCCESS;
    gate_leave();
    while (!enter_if_awake()) {
        const CUresult result = (CUresult)library->swap->wake(must);
        if (result != CUDA_SUCCESS)
            return result;
        gate_want_stamp();
        stamp();
    }
    return CUDA_SUCCESS;
}

bool gate_step_out(void) {
    const bool is_inside = gate_is_inside();
    if (is_inside)
        gate_leave();
    return is_inside;
}

CUresult gate_step_in(bool was_inside) {
    return was_inside && !gate_is_inside() ? gate_enter(false) : CUDA_SUCCESS;
}

/* ---- Closing ---- */

/* If the parent has used CUDA, the driver refuses the child's calls by itself. */
static void open_in_child(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    gate_flags &= shim_start() ? ~(unsigned)GATE_CLOSED : 0;
}

void gate_start(void) {
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) != 0)
        gate_flags |= GATE_FENCE;
    pthread_atfork(NULL, NULL, open_in_child);
    gate_want_stamp();
}

void gate_want_stamp(void) {
    gate_flags |= GATE_STAMP;
}

uint64_t gate_last_call_ms(void) {
    return last_call_ms;
}

void gate_lock(void) {
    pthread_mutex_lock(&lock);
}

void gate_unlock(void) {
    pthread_mutex_unlock(&lock);
}

/* Afterwards each thread has either seen the flag, or shows that it is inside. A program may forbid
 * the call at any time, with seccomp. */
void gate_close(void) {
    if (!(atomic_fetch_or(&gate_flags, GATE_CLOSED) & GATE_FENCE) &&
        syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0)
        sleep_us(SETTLE_US);
}

void gate_open(void) {
    gate_flags &= ~(unsigned)GATE_CLOSED;
}

bool gate_is_empty(uint64_t *sum) {
    uint64_t bits = 0;
    *sum = 0;
    for (const struct passer *passer = passers; passer; passer = passer->next) {
        const uint64_t count = passer->count;
        *sum += count;
        bits |= count;
    }
    return !(bits & 1);
}
