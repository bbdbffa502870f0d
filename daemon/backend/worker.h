/* A thread that runs one device's jobs in order, so that the loop never waits for the driver. */
#pragma once

#include <pthread.h>
#include <uv.h>

#include "daemon/backend/backend.h"

struct worker {
    const struct device *device;
    uv_async_t *on_done;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list waiting, done;
    bool stopping;
};

/* `on_done` is signalled after each job. */
int worker_start(struct worker *worker, const struct device *device, uv_async_t *on_done);
void worker_submit(struct worker *worker, struct job *job);
/* The oldest finished job, or NULL. */
struct job *worker_collect(struct worker *worker);
/* Runs no further job. Returns false if the driver holds the thread beyond the timeout. */
bool worker_stop(struct worker *worker, unsigned timeout_s);
