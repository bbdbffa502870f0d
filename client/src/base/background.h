/* The library's own threads, as the layers below them see them: starting them, and leaving work for
 * the sweeper. What they run is given from above. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

typedef void *(*thread_body)(void *unused);

/* Under the lock. */
struct background {
    thread_body sweeper, closer;
    bool has_sweeper, has_closer;
    bool sweeper_has_work, page_is_new, sweeper_has_stopped;
    uint64_t tick_ms;   /* of the sweeper's next sweep */
    uint64_t look_ms;   /* of its next look for hits */
    uint64_t survey_id; /* that the sweeper is to answer, or 0 */
    pthread_cond_t sweeper_stopped;
};

extern struct background background;

/* Also for a forked child. */
void background_init(thread_body sweeper, thread_body closer);
/* Starts both, unless they run. */
int background_start(struct error *error);

/* With the lock held. */
void sweeper_wake(void);
/* Has it look for old idle segments no later than this. */
void sweeper_tick_by(uint64_t time_ms);

/* With the lock held: starts a thread of ours, on which no signal is delivered, unless it runs. */
int background_start_thread(bool *is_running, void *(*run)(void *), const char *name,
                            struct error *error);
_Noreturn void background_stop_here(void);
