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
 * returns, workers_stop() must follow. */
int worker_start(struct worker *workers, size_t index, const struct job *job,
                 const struct arguments *arguments, struct error *error);

/* Waits for player_run() in the worker, which draws `progress` meanwhile unless its total is 0. */
int worker_run(struct worker *worker, size_t begin, size_t end, const struct progress *progress,
               struct error *error);
int worker_rewind(struct worker *worker, struct error *error);
/* Brings its totals up to date: the daemon may have reclaimed from it since. */
int worker_refresh(struct worker *worker, struct error *error);

/* Lets each close its pool, and waits for its exit. Returns `status` unless that is STATUS_OK. */
int workers_stop(struct worker *workers, size_t count, int status, struct error *error);
