#include "daemon/backend/worker.h"

static void *work(void *argument) {
    struct worker *worker = argument;
    pthread_mutex_lock(&worker->lock);
    while (!worker->stopping) {
        struct work_item *work = LIST_POP(&worker->waiting, struct work_item, link);
        if (!work) {
            pthread_cond_wait(&worker->wake, &worker->lock);
            continue;
        }
        pthread_mutex_unlock(&worker->lock);
        worker->device->run(worker->device, work);
        pthread_mutex_lock(&worker->lock);
        list_append(&worker->done, &work->link);
        uv_async_send(worker->on_done);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

int worker_start(struct worker *worker, const struct device *device, uv_async_t *on_done) {
    *worker = (struct worker){.device = device,
                              .on_done = on_done,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .wake = PTHREAD_COND_INITIALIZER};
    list_init(&worker->waiting);
    list_init(&worker->done);
    return -pthread_create(&worker->thread, NULL, work, worker);
}

void worker_submit(struct worker *worker, struct work_item *work) {
    pthread_mutex_lock(&worker->lock);
    list_append(&worker->waiting, &work->link);
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->wake);
}

struct work_item *worker_collect(struct worker *worker) {
    pthread_mutex_lock(&worker->lock);
    struct work_item *work = LIST_POP(&worker->done, struct work_item, link);
    pthread_mutex_unlock(&worker->lock);
    return work;
}

bool worker_stop(struct worker *worker, unsigned timeout_s) {
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->wake);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += timeout_s;
    return pthread_timedjoin_np(worker->thread, NULL, &deadline) == 0;
}
