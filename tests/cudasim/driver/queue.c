#include "queue.h"

#include "context.h"
#include "hazard.h"
#include "settings.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { RETRY_US = 1000 };

/* Host functions have a thread of their own, so that a slow one holds up only its own stream. */
static struct worker {
    bool started;
    const struct op *running;
    uint64_t wakes_at_us;
    pthread_cond_t wake;
} device_worker = {.wake = PTHREAD_COND_INITIALIZER},
  host_worker = {.wake = PTHREAD_COND_INITIALIZER};

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static struct op *oldest, *newest;
static uint64_t submitted;

static uint64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

struct op *queue_newest(void) {
    return newest;
}

struct op *op_new(const struct work *work, CUcontext context) {
    struct op *op = resize(NULL, 1, sizeof *op);
    *op = (struct op){.work = *work,
                      .context = context,
                      .device = context->device,
                      .is_behind_peer = work->awaits_peer,
                      .references = 1};
    return op;
}

static void op_put(struct op *op) {
    if (op && --op->references == 0)
        free(op);
}

void op_keep(struct op **slot, struct op *op) {
    if (op)
        op->references++;
    op_put(*slot);
    *slot = op;
}

void op_follow(struct op *op, struct op *earlier) {
    if (!op_is_pending(earlier))
        return;
    op->after = resize(op->after, op->after_count + 1, sizeof *op->after);
    op->after[op->after_count++] = earlier;
    earlier->references++;
    op->is_behind_peer |= earlier->is_behind_peer;
}

static struct worker *worker_of(const struct op *op) {
    return op->work.is_host_function ? &host_worker : &device_worker;
}

static void wake_by(struct worker *worker, uint64_t time_us) {
    if (time_us < worker->wakes_at_us) {
        worker->wakes_at_us = time_us;
        pthread_cond_signal(&worker->wake);
    }
}

static bool is_unblocked(struct op *op) {
    while (op->after_count > 0 && op->after[op->after_count - 1]->is_done)
        op_put(op->after[--op->after_count]);
    return op->after_count == 0;
}

static void finish(struct op *op) {
    hazard_withdraw(op);
    op->is_done = true;
    *(op->previous ? &op->previous->next : &oldest) = op->next;
    *(op->next ? &op->next->previous : &newest) = op->previous;
    wake_by(op->work.is_host_function ? &device_worker : &host_worker, 0);
    pthread_cond_broadcast(&progress);
    free(op->after);
    op_put(op);
}

/* Returns whether the operation is over. */
static bool run(struct op *op, uint64_t now) {
    if (!sticky_error && !op->is_dropped && !op->started_us) {
        op->started_us = now;
        hazard_start(op);
    }
    if (sticky_error || op->is_dropped || !op->work.run)
        return true;
    /* Work with no memory to touch is quick. It keeps the lock, so that no thread here can hear
     * from a peer that an event is complete and then find it pending. */
    if (!op->work.is_host_function && op->work.spans[0].use == USE_NONE)
        return op->work.run(&op->work, now - op->started_us);
    worker_of(op)->running = op;
    pthread_mutex_unlock(&sim_lock);
    const bool over = op->work.run(&op->work, now - op->started_us);
    pthread_mutex_lock(&sim_lock);
    worker_of(op)->running = NULL;
    return over;
}

/* An operation follows only older ones, so one pass in order runs all that can run. */
static void run_due(struct worker *worker) {
    worker->wakes_at_us = UINT64_MAX;
    for (struct op *op = oldest, *next; op; op = next) {
        next = op->next;
        if (worker_of(op) != worker || !is_unblocked(op))
            continue;
        const uint64_t now = now_us();
        const bool is_due = op->due_us <= now || sticky_error || op->is_dropped;
        const bool over = is_due && run(op, now);
        next = op->next; /* The list may have changed while the lock was free. */
        if (over) {
            finish(op);
            continue;
        }
        if (is_due)
            op->due_us = now + RETRY_US;
        wake_by(worker, op->due_us);
    }
}

static void *work_forever(void *argument) {
    struct worker *worker = argument;
    in_host_function = worker == &host_worker;
    pthread_mutex_lock(&sim_lock);
    for (;;) {
        run_due(worker);
        while (worker->wakes_at_us > now_us()) {
            const struct timespec until = {(time_t)(worker->wakes_at_us / 1000000),
                                           (long)(worker->wakes_at_us % 1000000 * 1000)};
            if (worker->wakes_at_us == UINT64_MAX)
                pthread_cond_wait(&worker->wake, &sim_lock);
            else
                pthread_cond_timedwait(&worker->wake, &sim_lock, &until);
        }
    }
    return NULL;
}

static void start(struct worker *worker) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->wake, &attributes);
    pthread_condattr_destroy(&attributes);

    /* The application's signals are not ours to take. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const int error = pthread_create(&thread, NULL, work_forever, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        fatal("cannot start a thread: %s", strerror(error));
    pthread_detach(thread);
    worker->started = true;
}

/* Between one and two delays, so that streams overtake each other. */
static uint64_t lateness_us(uint64_t serial) {
    const uint64_t mixed = (serial ^ settings.seed << 20) * 0x9e3779b97f4a7c15U;
    return settings.delay_us + (mixed >> 32) % (settings.delay_us + 1);
}

void op_submit(struct op *op) {
    hazard_admit(op);
    op->serial = ++submitted;
    op->due_us = now_us() + lateness_us(op->serial);
    op->previous = newest;
    *(newest ? &newest->next : &oldest) = op;
    newest = op;
    if (!worker_of(op)->started)
        start(worker_of(op));
    wake_by(worker_of(op), op->due_us);
}

struct op *queue_join_context(CUcontext context) {
    struct op *marker = op_new(&(struct work){0}, context);
    for (struct op *op = oldest; op; op = op->next)
        if (op->context == context)
            op_follow(marker, op);
    op_submit(marker);
    return marker;
}

void queue_wait(struct op *op) {
    if (!op)
        return;
    op->references++;
    while (!op->is_done)
        pthread_cond_wait(&progress, &sim_lock);
    op_put(op);
}

static bool has_work(CUcontext context, uint64_t serial_max) {
    for (const struct op *op = oldest; op && op->serial <= serial_max; op = op->next)
        if (op->context == context && !op->is_dropped)
            return true;
    return false;
}

void queue_wait_context(CUcontext context) {
    const uint64_t serial_max = submitted;
    while (has_work(context, serial_max))
        pthread_cond_wait(&progress, &sim_lock);
}

void queue_wait_device(int device) {
    for (int i = 0; i < CONTEXTS_MAX; i++)
        if (context_at(i) && context_at(i)->device == device)
            queue_wait_context(context_at(i));
}

void queue_fail(cudaError_t error) {
    if (!sticky_error)
        sticky_error = error;
    wake_by(&device_worker, 0);
    wake_by(&host_worker, 0);
}

void queue_drop(CUcontext context) {
    bool has_dropped = false;
    for (struct op *op = oldest; op; op = op->next)
        if (op->context == context)
            has_dropped = op->is_dropped = true;
    wake_by(&device_worker, 0);
    wake_by(&host_worker, 0);
    while (has_dropped && device_worker.running && device_worker.running->is_dropped)
        api_sleep_us(RETRY_US);
    for (struct op *op = oldest; op; op = op->next)
        if (op->is_dropped)
            hazard_withdraw(op);
}
