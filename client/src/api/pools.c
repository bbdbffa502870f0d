/* Opening, setting, trimming and closing pools. */
#include "client/src/api/pools.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/api/call.h"
#include "client/src/base/generation.h"
#include "client/src/base/state.h"
#include "client/src/diagnostics/checks.h"
#include "client/src/diagnostics/failure.h"
#include "client/src/diagnostics/observe.h"
#include "client/src/diagnostics/report.h"
#include "client/src/diagnostics/trace.h"
#include "client/src/pool/context.h"
#include "client/src/pool/defaults.h"
#include "client/src/pool/deferred.h"
#include "client/src/pool/graph.h"
#include "client/src/pool/grow.h"
#include "client/src/pool/idle.h"
#include "client/src/pool/sleep.h"
#include "client/src/pool/stats.h"
#include "client/src/remote/counters.h"
#include "client/src/remote/memories.h"
#include "client/src/runtime/process.h"
#include "client/src/runtime/reset.h"
#include "client/src/source/giveback.h"
#include "client/src/source/handback.h"
#include "client/src/source/obtain.h"
#include "common/clock.h"
#include "common/text.h"

enum { CUSTOM_CLOSE_MS = 60000 }; /* for kernels, before a custom pool's segments are leaked */

static int read_options(struct options *options, bool is_custom, const char *list,
                        struct error *error) {
    if (pool_default_options(options, error) < 0)
        return -EINVAL;
    if (is_custom) /* nobody else would get them */
        options->idle_ms = TIME_NEVER;
    const int r = list ? options_parse(options, SCOPE_POOL, list, error) : 0;
    return r < 0 ? r : sizing_check(options, error);
}

/* Settles what depends on the memory, and derives the placement rules. */
static void fit_to_memory(gpucache_pool *pool) {
    const struct memory *memory = pool->memory;
    struct options *options = &pool->options;
    const uint64_t total =
        memory_capacity(memory, memory->device < 0 && options->daemon != DAEMON_OFF);
    options->initial_size = amount_bytes(options->initial_size, total, 0);
    options->grow_size = amount_bytes(options->grow_size, total, 0);
    options->max_alloc = amount_bytes(options->max_alloc, total, 0);
    options->max_fenced_bytes = amount_bytes(options->max_fenced_bytes, total, 0);
    /* The CPU's writes are in no stream's order. */
    if (options->reuse_same_stream == OPTION_AUTO)
        options->reuse_same_stream = memory->kind == MEMORY_CUDA || memory->kind == MEMORY_HOST;
    pool->cache_limit = options->policy == POLICY_DIRECT
                            ? 0
                            : options_cache_limit(options, total, memory->kind == MEMORY_HOST);
    pool_update_idle_limit(pool);

    sizing_init(&pool->sizing, options);
    /* Only cudaIpc needs whole units. A memory checker needs to see the real end of a block. */
    if (pool->custom || (options->policy == POLICY_DIRECT && options->daemon == DAEMON_OFF))
        pool->sizing.segment_unit = 1;
    if (pool->custom || memory->kind == MEMORY_PINNED || memory->kind == MEMORY_MANAGED)
        pool->sizing.page_size = 0;
    if (pool->sizing.page_size)
        pool->sizing.page_size =
            sizing_page_size(options, memory_capacity(memory, options->daemon != DAEMON_OFF));
    if (pool->custom)
        pool->sizing.segment_padding = pool->sizing.alignment;
    pool_update_watchers(pool);
}

static int copy_source(struct custom_source **copied, const struct gpucache_source *source,
                       struct error *error) {
    struct custom_source *custom = *copied = calloc(1, sizeof *custom);
    if (!custom)
        return out_of_host_memory(error);
    custom->functions = *source;
    text_clean(custom->out_of_memory_advice, sizeof custom->out_of_memory_advice,
               source->out_of_memory_advice ? source->out_of_memory_advice : "");
    text_clean(custom->too_large_advice, sizeof custom->too_large_advice,
               source->too_large_advice ? source->too_large_advice : "");
    return 0;
}

/* Gives up all the pool's memory. It is not among the open ones. */
static void destroy(gpucache_pool *pool) {
    resets_notice_closing(pool);
    deferred_forget(pool);
    checks_close(pool);
    pool_give_up(pool, (struct trim_request){.bytes = UINT64_MAX, .from = FROM_ANY});
    graphs_forget_pool(pool);
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        arena_abandon(arena);
        lock_release(&arena->lock);
        if (arena->mirror != &arena->unseen)
            counters_release(arena->mirror);
        else if (arena->summary.is_in)
            counters_change_summary(pool->memory, arena->summary.told, (struct page_figures){0});
        arena_free(arena);
    }
    if (pool->swap_set)
        swap_set_close(pool->swap_set);
    if (pool->is_started && pool->leases > 0 && !pool->custom)
        source_give_back(pool->memory, &pool->options);
    if (pool->custom)
        source_close_custom(pool->memory, pool->custom, clock_ms() + CUSTOM_CLOSE_MS);
    report_forget_news(pool);
    free(pool);
}

static int start(gpucache_pool *pool, const struct gpucache_source *source, struct error *error) {
    const struct options *options = &pool->options;
    int r = source ? copy_source(&pool->custom, source, error) : 0;
    if (r < 0 || (r = source_open(pool->memory, options, error)) < 0)
        return r;
    pool->is_started = true;
    fit_to_memory(pool);
    return options->trace[0] ? trace_open(&pool->trace, options->trace,
                                          source ? "custom" : pool->memory->name, error)
                             : 0;
}

/* Makes a pool that is not yet among the open ones. */
static int create(gpucache_pool **created, const char *memory_name,
                  const struct gpucache_source *source, const char *option_list,
                  struct error *error) {
    struct options options;
    struct memory *memory = NULL;
    int r = read_options(&options, source != NULL, option_list, error);
    if (r < 0 || (r = api_find_memory(memory_name, &memory, error)) < 0 ||
        (r = swap_fit_options(&options, memory, source != NULL, error)) < 0)
        return r;
    if (options.policy == POLICY_PAGED &&
        (source || memory->kind == MEMORY_PINNED || memory->kind == MEMORY_MANAGED ||
         (memory->kind == MEMORY_CUDA && reach_has_mpi())))
        options.policy = POLICY_POOL; /* so that one GPUCACHE_OPTIONS serves all pools */
    process_watch_exit(memory->kind != MEMORY_HOST, options.stats_at_close);
    if (source || memory->kind == MEMORY_MANAGED)
        options.daemon = DAEMON_OFF;
    gpucache_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return out_of_host_memory(error);
    pool->memory = memory;
    pool->options = options;
    pool->may_turn_local =
        memory->kind == MEMORY_CUDA && options.daemon != DAEMON_OFF &&
        (options.transport == TRANSPORT_AUTO || options.transport == TRANSPORT_EXPORTABLE);
    if (memory->kind == MEMORY_CUDA)
        reach_update();
    text_clean(pool->name, sizeof pool->name,
               !source        ? memory->name
               : source->name ? source->name
                              : "custom");
    pool_reset(pool);
    r = start(pool, source, error);
    if (r < 0)
        destroy(pool);
    else
        *created = pool;
    return r;
}

/* Only once it is open, where a reclaim can find the segment. */
static int take_initial_size(gpucache_pool *pool, struct error *error) {
    const uint64_t size = pool->options.initial_size;
    if (pool->options.policy != POLICY_LINEAR || size == 0)
        return 0;
    resets_notice_for(pool);
    int r = pool_bind_context(pool, NULL, error);
    if (r == 0)
        r = pool_reserve(pool, size, error);
    return r < 0 ? failure_explain(pool, r, size, "initial_size", error) : 0;
}

int pool_of_call(gpucache_pool **found, gpucache_stream handle, struct error *error) {
    if (gpu_device_count(error) < 0)
        return -ENODEV;
    const gpu_context context = context_of_call(handle);
    const int index = context >= 0 ? gpu_context_index(context) : gpu_current_device();
    if (index < 0)
        return error_set(
            error, -EIO,
            "CUDA cannot tell the current device; its context may have been destroyed");
    if ((*found = pool_of_context_index(index)))
        return 0;
    char memory[32];
    snprintf(memory, sizeof memory, "cuda:%d", gpu_context_device(index));
    gpucache_pool *pool = NULL;
    const int r = create(&pool, memory, NULL, NULL, error);
    if (!pool)
        return r;
    pool->is_default = true;
    pool->context_index = index;
    *found = pools_add(pool);
    if (*found != pool)
        destroy(pool);
    else /* others may be using it already, so it stays even if it must start smaller */
        take_initial_size(pool, error);
    return 0;
}

int gpucache_default_pool(gpucache_pool **pool) {
    API_CALL(call);
    if (!pool)
        return api_null_argument(&call, "pool");
    return api_result(&call, pool_of_call(pool, NULL, &call.error));
}

static int open_pool(gpucache_pool **opened, const char *memory,
                     const struct gpucache_source *source, const char *options,
                     struct error *error) {
    gpucache_pool *pool = NULL;
    int r = create(&pool, memory, source, options, error);
    if (!pool)
        return r;
    pools_add(pool);
    if ((r = take_initial_size(pool, error)) == 0)
        *opened = pool;
    else if (pools_remove(pool, error) == 0)
        destroy(pool);
    return r;
}

int gpucache_pool_open(gpucache_pool **pool, const char *memory, const char *options) {
    API_CALL(call);
    if (!pool)
        return api_null_argument(&call, "pool");
    *pool = NULL;
    return api_result(&call, open_pool(pool, memory, NULL, options, &call.error));
}

int gpucache_pool_open_custom(gpucache_pool **pool, const struct gpucache_source *given,
                              const char *options) {
    API_CALL(call);
    if (pool)
        *pool = NULL;
    if (!pool || !given)
        return api_null_argument(&call, pool ? "source" : "pool");
    struct gpucache_source source = {0};
    if (api_read_struct(&source, sizeof source, given, "gpucache_source", &call.error) < 0)
        return api_result(&call, -EINVAL);
    if (!source.allocate || !source.free)
        return api_null_argument(&call, source.free ? "source->allocate" : "source->free");
    return api_result(&call, open_pool(pool, source.memory ? source.memory : "host", &source,
                                       options, &call.error));
}

static void trim(gpucache_pool *pool) {
    if (process_is_exiting())
        return;
    resets_notice_for(pool);
    deferred_flush(pool);
    checks_drain(pool);
    pool_give_up(pool, (struct trim_request){.bytes = UINT64_MAX, .from = FROM_ANY});
    source_give_back(pool->memory, &pool->options);
}

int gpucache_pool_trim(gpucache_pool *pool) {
    API_CALL(call);
    const int r = pool_check(pool, &call.error);
    if (r == 0)
        trim(pool);
    return api_result(&call, r);
}

int gpucache_pool_set(gpucache_pool *pool, const char *list) {
    API_CALL(call);
    if (!list)
        return api_null_argument(&call, "options");
    if (pool_check(pool, &call.error) < 0)
        return api_result(&call, -EINVAL);
    pthread_mutex_lock(&pool->lock);
    struct options changed = pool->options;
    const int r = options_parse(&changed, SCOPE_OPEN_POOL, list, &call.error);
    pool->options.caching = changed.caching;
    pool->options.debug = changed.debug;
    pool->options.timing = changed.timing;
    pool_update_idle_limit(pool);
    pool_update_watchers(pool);
    pthread_mutex_unlock(&pool->lock);
    tcache_invalidate();
    pool_share_idle_limit(pool);
    if (r == 0 && !changed.caching)
        trim(pool);
    return api_result(&call, r);
}

int gpucache_pool_close(gpucache_pool *pool) {
    API_CALL(call);
    if (!pool || process_is_exiting())
        return 0;
    const int r = pools_remove(pool, &call.error);
    if (r < 0)
        return api_result(&call, r);
    tcache_invalidate();
    resets_notice_closing(pool);
    deferred_flush(pool);
    report_at_end(pool, true);
    observe_close(pool);
    stats_close_pool(pool);
    destroy(pool);
    return 0;
}
