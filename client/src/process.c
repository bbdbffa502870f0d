#include "client/src/process.h"

#include <errno.h>
#include <stdlib.h>

#include "client/src/fence/gate.h"
#include "client/src/graph.h"
#include "client/src/keeper.h"
#include "client/src/source/state.h"
#include "client/src/thread.h"
#include "client/src/watch/watch.h"

static bool is_ready;
static atomic_bool prints_at_exit;

static void before_fork(void) {
    traces_before_fork();
    pools_before_fork();
    source_before_fork();
}

static void in_parent(void) {
    source_after_fork(false);
    pools_after_fork(false);
    traces_after_fork(false);
}

/* The child forgets all without a CUDA call, and starts its own session when it needs one. */
static void in_child(void) {
    routes_invalidate();
    routes_forget_hits();
    gpu_after_fork();
    gate_after_fork();
    streams_after_fork();
    graphs_after_fork();
    source_after_fork(true);
    pools_after_fork(true);
    traces_after_fork(true);
}

static void init_once(void) {
    source_init();
    is_ready = threads_init() == 0 && pthread_atfork(before_fork, in_parent, in_child) == 0;
}

int process_init(struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_once);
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
    if (prints_at_exit)
        pools_visit(print_stats_if_asked, NULL);
    keeper_finish();
    routes_invalidate();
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

bool process_is_exiting(void) {
    return source.exiting;
}

const char *gpucache_version(void) {
    return GPUCACHE_BUILD_VERSION;
}
