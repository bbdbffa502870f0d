/* The library's own threads, as the layers below them see them: starting them, and leaving work for
 * the keeper. What they run is given from above. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

typedef void *(*thread_body)(void *unused);

/* Under the lock. */
struct background {
    thread_body keeper, closer;
    bool has_keeper, has_closer;
    bool keeper_has_work, page_is_new, keeper_is_parked;
    uint64_t tick_ms;   /* of the keeper's next sweep */
    uint64_t survey_id; /* that the keeper is to answer, or 0 */
    pthread_cond_t keeper_parked;
};

extern struct background background;

/* Also for a forked child. */
void background_init(thread_body keeper, thread_body closer);
/* Starts both, unless they run. */
int background_start(struct error *error);

/* With the lock held. */
void keeper_wake(void);
/* Has it look for old idle segments no later than this. */
void keeper_tick_by(uint64_t time_ms);

/* With the lock held: starts a thread of ours, on which no signal is delivered, unless it runs. */
int background_start_thread(bool *is_running, void *(*run)(void *), const char *name,
                            struct error *error);
_Noreturn void background_stop_here(void);
