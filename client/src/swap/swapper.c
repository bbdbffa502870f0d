#include "client/src/swap/swapper.h"

#include "client/src/base/background.h"
#include "client/src/base/state.h"
#include "client/src/remote/sleep.h"
#include "client/src/swap/table.h"
#include "client/src/swap/upkeep.h"
#include "client/src/swap/wake.h"
#include "common/clock.h"
#include "common/log.h"

enum {
    REPORT_MS = 5, /* between reports of changes */
    CALM_MS =
        100, /* without a change before copies are prepared, since that holds allocations up */
    EXIT_WAIT_MS = 2000,
};

/* Under the lock. */
static struct swapper {
    bool is_running, has_fetcher, is_working;
    uint64_t reported_ms;
    pthread_cond_t rests;
} swapper = {.rests = PTHREAD_COND_INITIALIZER};

static atomic_uint waits;

bool swapper_may_work(void) {
    return !process_is_exiting() || waits > 0;
}

void swapper_after_fork(void) {
    waits = 0;
    swapper = (struct swapper){.rests = PTHREAD_COND_INITIALIZER};
}

/* A set that has a gate is never freed, so the walk can go on after the lock was let go. */
static void pause_sets(const struct sleep_order *order, struct error *why_not) {
    engine_lock();
    for (struct swap_set *set = LIST_FIRST(&engine.sets, struct swap_set, link); set;
         set = LIST_NEXT(&engine.sets, set, struct swap_set, link)) {
        if (!set->front->pause || set->is_quiet || !(set->devices >> order->memory->device & 1))
            continue;
        if (set->hold[0]) {
            error_set(why_not, 0, "%s", set->hold);
            continue;
        }
        engine_unlock();
        set->front->pause(set->owner, order->idle_ms, order->drain_ms, why_not);
        engine_lock();
    }
    engine_unlock();
}

static void obey(void) {
    const struct sleep_order order = sleep_orders.current; /* only this thread sets it */
    struct error why_not = {""}, why_less;
    pause_sets(&order, &why_not);
    const uint64_t given = swap_sleep(order.memory, order.bytes, &why_less);
    sleep_answer(given >= order.bytes ? ""
                 : why_less.text[0]   ? why_less.text
                 : why_not.text[0]    ? why_not.text
                                      : "no more of its memory may move now");
}

/* A wake may wait, and the process must be able to sleep meanwhile. So it has its own thread. */
static void *run_fetcher(void *unused) {
    sets_fetch();
    state_lock();
    swapper.has_fetcher = false;
    pthread_cond_broadcast(&swapper.rests);
    state_unlock();
    return unused;
}

static void start_fetcher(void) {
    struct error error;
    sleep_orders.must_wake = false;
    if (background_start_thread(&swapper.has_fetcher, run_fetcher, "gpucache-wake", &error) < 0)
        log_warning("%s", error.text);
}

static void prepare(void) {
    const enum upkeep result = upkeep_step();
    state_lock();
    sleep_orders.must_prepare |= result != UPKEEP_DONE;
    if (result == UPKEEP_BLOCKED)
        sleep_orders.changed_ms = clock_ms();
    state_unlock();
    if (result == UPKEEP_MORE)
        sleep_us(100); /* for a thread that waits for the engine's lock */
}

/* With the lock held: does one thing, or waits. */
static void work(void) {
    const uint64_t now_ms = clock_ms();
    const uint64_t report_ms =
                       sleep_orders.must_report ? swapper.reported_ms + REPORT_MS : TIME_NEVER,
                   prepare_ms =
                       sleep_orders.must_prepare ? sleep_orders.changed_ms + CALM_MS : TIME_NEVER;
    void (*task)(void);
    if (sleep_orders.must_wake)
        start_fetcher();
    if (sleep_begin()) {
        task = obey;
    } else if (sleep_orders.must_shed) {
        sleep_orders.must_shed = false;
        task = upkeep_shed;
    } else if (now_ms >= report_ms) {
        sleep_orders.must_report = false;
        swapper.reported_ms = now_ms;
        task = swap_report;
    } else if (now_ms >= prepare_ms) {
        sleep_orders.must_prepare = false;
        task = prepare;
    } else {
        state_wait(&sleep_orders.arrived, min_u64(report_ms, prepare_ms));
        return;
    }
    swapper.is_working = true;
    state_unlock();
    task();
    state_lock();
    swapper.is_working = false;
    pthread_cond_broadcast(&swapper.rests);
}

static void *run(void *unused) {
    state_lock();
    for (;;) {
        if (swapper_may_work())
            work();
        else
            state_wait(&sleep_orders.arrived, TIME_NEVER);
    }
    return unused;
}

void swap_begin_wait(void) {
    state_lock();
    waits++;
    pthread_cond_signal(&sleep_orders.arrived);
    state_unlock();
}

void swap_end_wait(void) {
    if (--waits == 0 && process_is_exiting())
        swap_finish();
}

int swapper_start(struct error *error) {
    state_lock();
    const int r = background_start_thread(&swapper.is_running, run, "gpucache-swap", error);
    state_unlock();
    return r;
}

void swap_finish(void) {
    const uint64_t deadline_ms = clock_ms() + EXIT_WAIT_MS;
    state_lock();
    while ((swapper.is_working || swapper.has_fetcher) && state_wait(&swapper.rests, deadline_ms))
        continue;
    state_unlock();
}
