#include "client/src/source/state.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/descriptor.h"

struct source source;

void source_init(void) {
    source = (struct source){
        .spawn_lock = PTHREAD_MUTEX_INITIALIZER,
        .flush_lock = PTHREAD_MUTEX_INITIALIZER,
        .close_lock = PTHREAD_MUTEX_INITIALIZER,
        .peer_lock = PTHREAD_MUTEX_INITIALIZER,
        .send_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .mappings = LIST_INIT(source.mappings),
        .closing = LIST_INIT(source.closing),
        .buffers = LIST_INIT(source.buffers),
        .closing_buffers = LIST_INIT(source.closing_buffers),
        .calls = LIST_INIT(source.calls),
        .session = 1,
        .tick_ms = TIME_NEVER,
        .dial = {.socket = -1, .page_descriptor = -1},
        .dial_wanted = PTHREAD_COND_INITIALIZER,
        .dial_done = PTHREAD_COND_INITIALIZER,
        .answered = PTHREAD_COND_INITIALIZER,
        .closer_wanted = PTHREAD_COND_INITIALIZER,
        .keeper_wanted = PTHREAD_COND_INITIALIZER,
        .keeper_parked = PTHREAD_COND_INITIALIZER,
    };
}

static unsigned take_wakes(void) {
    const unsigned wakes = source.wakes;
    source.wakes = 0;
    return wakes;
}

static void deliver(unsigned wakes) {
    if (wakes & WAKE_CALLERS)
        pthread_cond_broadcast(&source.answered);
    if (wakes & WAKE_CLOSER)
        pthread_cond_signal(&source.closer_wanted);
    if (wakes & WAKE_KEEPER)
        pthread_cond_signal(&source.keeper_wanted);
}

void source_unlock(void) {
    const unsigned wakes = take_wakes();
    pthread_mutex_unlock(&source.lock);
    deliver(wakes);
}

bool source_wait(pthread_cond_t *condition, uint64_t deadline_ms) {
    deliver(take_wakes());
    const struct timespec deadline = {(time_t)(deadline_ms / 1000),
                                      (long)(deadline_ms % 1000) * 1000000};
    if (deadline_ms == TIME_NEVER)
        return pthread_cond_wait(condition, &source.lock) == 0;
    return pthread_cond_clockwait(condition, &source.lock, CLOCK_MONOTONIC, &deadline) == 0;
}

int source_start_thread(bool *is_running, void *(*run)(void *), const char *name,
                        struct error *error) {
    if (*is_running)
        return 0;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const int status = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status != 0)
        return error_set(error, -ENOMEM,
                         "cannot start a background thread: %s; raise the limit on processes",
                         strerror(status));
    const unsigned filled = descriptors_fill_standard(); /* it opens a file of /proc */
    pthread_setname_np(thread, name);
    descriptors_clear_standard(filled);
    pthread_detach(thread);
    *is_running = true;
    return 0;
}

void park_thread(void) {
    for (;;)
        pause();
}

void keeper_wake(void) {
    source.keeper_has_work = true;
    source_wake(WAKE_KEEPER);
}
