#include "client/src/base/background.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client/src/base/state.h"
#include "common/clock.h"
#include "common/descriptor.h"

struct background background;

void background_init(thread_body sweeper, thread_body closer) {
    background = (struct background){.sweeper = sweeper,
                                     .closer = closer,
                                     .tick_ms = TIME_NEVER,
                                     .look_ms = TIME_NEVER,
                                     .sweeper_stopped = PTHREAD_COND_INITIALIZER};
}

int background_start_thread(bool *is_running, void *(*run)(void *), const char *name,
                            struct error *error) {
    DEBUG_ASSERT(state_is_locked());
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

void background_stop_here(void) {
    for (;;)
        pause();
}

void sweeper_wake(void) {
    background.sweeper_has_work = true;
    state_wake(WAKE_SWEEPER);
}

int background_start(struct error *error) {
    state_lock();
    int r = background_start_thread(&background.has_sweeper, background.sweeper, "gpucache-sweep",
                                    error);
    if (r == 0)
        r = background_start_thread(&background.has_closer, background.closer, "gpucache-close",
                                    error);
    state_unlock();
    return r;
}

void sweeper_tick_by(uint64_t time_ms) {
    state_lock();
    if (time_ms < background.tick_ms) {
        background.tick_ms = time_ms;
        sweeper_wake();
    }
    state_unlock();
}
