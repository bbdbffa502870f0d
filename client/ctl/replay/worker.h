/* A child process that replays one trace, a turn at a time. Between turns it sleeps in recv(). */
#pragma once

#include <sys/types.h>

#include "client/ctl/replay/player.h"
#include "client/ctl/replay/workload.h"

struct worker {
    const struct job *job;
    pid_t pid; /* 0 once it has been waited for */
    int socket;
    struct player_totals totals; /* as of its last answer */
};

/* All return an exit_status. The caller must have no threads and must never have called CUDA, which
 * does not survive a fork. */

/* Starts workers[index] and waits until its pool is open; those before it are running. Whatever it
 * returns, worker_stop() must follow. */
int worker_start(struct worker *workers, size_t index, const struct job *job,
                 const struct arguments *arguments, struct error *error);

/* Waits until the worker has run `turn`. It draws `progress` meanwhile. */
int worker_run(struct worker *worker, const struct turn *turn, const struct progress *progress,
               struct error *error);

/* Lets the worker close its pool, and waits for its exit. */
int worker_stop(struct worker *worker, struct error *error);
