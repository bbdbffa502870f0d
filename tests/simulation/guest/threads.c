/* Threads, locks and time. Each lock and unlock is a chance to be preempted. */
#include "tests/simulation/guest/guest.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { NAP_MS_MAX = 32 };

__thread struct guest_thread guest_thread;
static void (*key_destructors[KEYS_MAX])(void *);
static unsigned key_count;

/* ---- Time ---- */

int clock_gettime(clockid_t clock, struct timespec *now) {
    *now = (struct timespec){(time_t)(world.now_ms / 1000), (long)(world.now_ms % 1000) * 1000000};
    return 0;
}

static uint64_t ms_in(const struct timespec *time) {
    return (uint64_t)time->tv_sec * 1000 + (uint64_t)(time->tv_nsec + 999999) / 1000000;
}

/* A thread that polls oversleeps more and more, which keeps long waits cheap. */
int nanosleep(const struct timespec *duration, struct timespec *rest) {
    const uint64_t late_ms = min_u64(guest_thread.naps++ / 2, NAP_MS_MAX);
    fiber_wait(NULL, world.now_ms + max_u64(ms_in(duration), late_ms));
    return 0;
}

int sched_yield(void) {
    fiber_yield();
    return 0;
}

int pause(void) {
    fiber_wait(NULL, TIME_NEVER);
    return -1;
}

/* ---- Locks. As in glibc, a mutex's first word is its owner's id, and the daemon reads that. ----
 */

int pthread_mutex_init(pthread_mutex_t *mutex, const pthread_mutexattr_t *attributes) {
    mutex->__data.__lock = 0;
    return 0;
}

int pthread_mutex_destroy(pthread_mutex_t *mutex) {
    EXPECT(!mutex->__data.__lock);
    return 0;
}

int pthread_mutex_trylock(pthread_mutex_t *mutex) {
    if (mutex->__data.__lock)
        return EBUSY;
    mutex->__data.__lock = guest_thread.id;
    return 0;
}

int pthread_mutex_lock(pthread_mutex_t *mutex) {
    fiber_may_be_preempted();
    EXPECT(mutex->__data.__lock != guest_thread.id);
    while (pthread_mutex_trylock(mutex) != 0) {
        mutex->__data.__nusers++;
        fiber_wait(mutex, TIME_NEVER);
        mutex->__data.__nusers--;
    }
    return 0;
}

static void unlock(pthread_mutex_t *mutex) {
    EXPECT(mutex->__data.__lock == guest_thread.id);
    mutex->__data.__lock = 0;
    if (mutex->__data.__nusers)
        fibers_wake(world.running, mutex, false);
}

int pthread_mutex_unlock(pthread_mutex_t *mutex) {
    unlock(mutex);
    fiber_may_be_preempted();
    return 0;
}

static int wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ms) {
    unlock(mutex);
    guest_thread.naps = 0;
    const bool was_woken = fiber_wait(condition, deadline_ms);
    pthread_mutex_lock(mutex);
    return was_woken ? 0 : ETIMEDOUT;
}

int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    return wait_until(condition, mutex, TIME_NEVER);
}

int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
                           const struct timespec *deadline) {
    return wait_until(condition, mutex, ms_in(deadline));
}

int pthread_cond_signal(pthread_cond_t *condition) {
    fibers_wake(world.running, condition, false);
    return 0;
}

int pthread_cond_broadcast(pthread_cond_t *condition) {
    fibers_wake(world.running, condition, true);
    return 0;
}

int pthread_once(pthread_once_t *once, void (*run)(void)) {
    enum { RUNNING = 1, DONE };
    if (*once == PTHREAD_ONCE_INIT) {
        *once = RUNNING;
        run();
        *once = DONE;
        fibers_wake(world.running, once, true);
    }
    while (*once != DONE)
        fiber_wait(once, TIME_NEVER);
    return 0;
}

/* ---- Threads ---- */

int pthread_key_create(pthread_key_t *key, void (*destructor)(void *)) {
    EXPECT(key_count < KEYS_MAX);
    key_destructors[ *key = key_count++] = destructor;
    return 0;
}

int pthread_setspecific(pthread_key_t key, const void *value) {
    guest_thread.values[key] = (void *)value;
    return 0;
}

void guest_run_thread(void *(*run)(void *), void *argument) {
    static int last_id;
    guest_thread.id = ++last_id;
    run(argument);
    for (unsigned key = 0; key < key_count; key++)
        if (guest_thread.values[key] && key_destructors[key])
            key_destructors[key](guest_thread.values[key]);
}

struct start {
    void *(*run)(void *);
    void *argument;
};

static void begin_thread(void *given) {
    const struct start start = *(struct start *)given;
    free(given);
    guest_run_thread(start.run, start.argument);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument) {
    struct start *start = malloc(sizeof *start);
    *start = (struct start){run, argument};
    fiber_start(world.running, begin_thread, start);
    *thread = 0;
    return 0;
}

pid_t gettid(void) {
    return guest_thread.id;
}

/* clang-format off */
int pthread_detach(pthread_t thread) { return 0; }
int pthread_setname_np(pthread_t thread, const char *name) { return 0; }
int pthread_sigmask(int how, const sigset_t *mask, sigset_t *before) { return 0; }
int pthread_atfork(void (*before)(void), void (*parent)(void), void (*child)(void)) { return 0; }
/* clang-format on */
