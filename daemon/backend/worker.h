/* A thread that runs one device's work items in order, so that the loop never waits for the driver.
 */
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

/* `on_done` is signalled after each work item. */
int worker_start(struct worker *worker, const struct device *device, uv_async_t *on_done);
void worker_submit(struct worker *worker, struct work_item *work);
/* The oldest finished work item, or NULL. */
struct work_item *worker_collect(struct worker *worker);
/* Runs no further work item. Returns false if the driver holds the thread beyond the timeout. */
bool worker_stop(struct worker *worker, unsigned timeout_s);
