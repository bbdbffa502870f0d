/* Looking into a pool: its blocks, reports, checks and the callback. */
#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "client/src/api/call.h"
#include "client/src/base/generation.h"
#include "client/src/diagnostics/blocks.h"
#include "client/src/diagnostics/checks.h"
#include "client/src/diagnostics/report.h"
#include "client/src/pool/pool.h"
#include "client/src/runtime/reset.h"

int gpucache_pool_blocks(gpucache_pool *pool,
                         void (*visit)(const struct gpucache_block *block, void *context),
                         void *context) {
    API_CALL(call);
    if (!visit)
        return api_null_argument(&call, "visit");
    struct block_copies live = {0};
    int r = pool_check(pool, &call.error);
    if (r == 0)
        r = blocks_copy(pool, false, &live, &call.error);
    for (size_t i = 0; i < live.count; i++) {
        const struct block_copy *copy = &live.items[i];
        visit(&(struct gpucache_block){sizeof(struct gpucache_block), copy->ptr, copy->requested,
                                       copy->label ? copy->label : ""},
              context);
    }
    blocks_clear(&live);
    return api_result(&call, r);
}

static int finish(struct api_call *call, const struct printer *printer, int r) {
    if (r == 0 && printer->failure)
        r = error_set(&call->error, -EIO, "the report cannot be written: %s",
                      strerror(printer->failure));
    return api_result(call, r);
}

int gpucache_pool_print_stats(gpucache_pool *pool, FILE *out, const struct gpucache_print *how) {
    API_CALL(call);
    struct printer printer = {.pool = pool, .out = out, .how.verbosity = 1};
    int r = pool_check(pool, &call.error);
    if (r == 0 && how)
        r = api_read_struct(&printer.how, sizeof printer.how, how, "gpucache_print", &call.error);
    return finish(&call, &printer, r < 0 ? r : print_stats(&printer, &call.error));
}

int gpucache_pool_print_blocks(gpucache_pool *pool, FILE *out) {
    API_CALL(call);
    struct printer printer = {.pool = pool, .out = out};
    const int r = pool_check(pool, &call.error);
    return finish(&call, &printer, r < 0 ? r : print_blocks(&printer, false, &call.error));
}

int gpucache_pool_print_settings(gpucache_pool *pool, FILE *out) {
    API_CALL(call);
    struct printer printer = {.pool = pool, .out = out};
    const int r = pool_check(pool, &call.error);
    if (r == 0)
        print_settings(&printer);
    return finish(&call, &printer, r);
}

int gpucache_pool_verify(gpucache_pool *pool) {
    API_CALL(call);
    const int r = pool_check(pool, &call.error);
    if (r == 0)
        resets_notice_for(pool);
    return api_result(&call, r < 0 ? r : checks_verify(pool, &call.error));
}

int gpucache_pool_set_callback(gpucache_pool *pool,
                               void (*callback)(const struct gpucache_usage *usage, void *context),
                               void *context) {
    API_CALL(call);
    if (pool_check(pool, &call.error) < 0)
        return api_result(&call, -EINVAL);
    pthread_mutex_lock(&pool->lock);
    pool->callback = (struct callback){callback, context};
    pool_update_watchers(pool);
    pthread_mutex_unlock(&pool->lock);
    tcache_invalidate();
    return 0;
}
