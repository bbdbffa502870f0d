#include "client/src/runtime/process.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "client/src/base/background.h"
#include "client/src/base/callbacks.h"
#include "client/src/base/generation.h"
#include "client/src/base/state.h"
#include "client/src/buffer/table.h"
#include "client/src/diagnostics/report.h"
#include "client/src/diagnostics/trace.h"
#include "client/src/pool/graph.h"
#include "client/src/remote/memories.h"
#include "client/src/remote/shrink.h"
#include "client/src/remote/sleep.h"
#include "client/src/runtime/closer.h"
#include "client/src/runtime/kept.h"
#include "client/src/runtime/reset.h"
#include "client/src/runtime/shrinker.h"
#include "client/src/runtime/sweeper.h"
#include "client/src/runtime/tab.h"
#include "client/src/source/giveback.h"
#include "client/src/stream/gate.h"
#include "client/src/swap/swap.h"

static bool is_ready;
static atomic_bool prints_at_exit;

static void init_state(void) {
    state_init();
    background_init(sweeper_run, closer_run);
    connection_init(kept_send);
    sleep_orders_init();
    callbacks_init();
    shrink_init(shrinker_run);
}

static void before_fork(void) {
    traces_before_fork();
    pools_before_fork();
    state_lock();
}

static void in_parent(void) {
    state_unlock();
    pools_after_fork(false);
    traces_after_fork(false);
}

/* The child forgets all without a CUDA call, and starts its own session when it needs one. */
static void in_child(void) {
    tcache_invalidate();
    tcache_forget_hits();
    gpu_after_fork();
    resets_after_fork();
    gate_after_fork();
    streams_after_fork();
    swap_after_fork();
    graphs_after_fork();
    mappings_after_fork();
    buffers_after_fork();
    tabs_after_fork();
    dial_close(&connection.dial);
    memories_after_fork();
    init_state();
    pools_after_fork(true);
    traces_after_fork(true);
}

static void init_once(void) {
    init_state();
    mappings_init();
    is_ready = pthread_atfork(before_fork, in_parent, in_child) == 0 && threads_init();
}

void process_init(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_once);
}

int process_check(struct error *error) {
    return is_ready ? 0
                    : error_set(error, -ENOMEM,
                                "the library cannot start: out of host memory or of thread keys");
}

static bool print_stats_if_asked(gpucache_pool *pool, void *unused) {
    (void)unused;
    report_at_end(pool, false);
    return true;
}

static void at_exit(void) {
    if (process_is_exiting())
        return;
    callbacks_finish();
    if (prints_at_exit)
        pools_visit(print_stats_if_asked, NULL);
    sweeper_finish();
    swap_finish();
    tcache_invalidate();
    traces_flush();
}

/* It runs after all exit handlers, any of which may still use live blocks. */
__attribute__((destructor)) static void at_end(void) {
    if (process_is_exiting())
        source_leave();
}

void process_watch_exit(bool cuda_has_started, bool has_stats_to_print) {
    if (has_stats_to_print)
        prints_at_exit = true;
    static atomic_bool is_watched[2];
    if (!atomic_exchange(&is_watched[cuda_has_started], true))
        atexit(at_exit);
}
