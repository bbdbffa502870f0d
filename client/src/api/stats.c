/* Statistics and their peaks. */
#include <errno.h>

#include "client/src/api/call.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/stats.h"
#include "client/src/runtime/reset.h"

static int check_stats(const struct gpucache_stats *stats, struct error *error) {
    if (stats && stats->size > sizeof stats->size && stats->size <= STRUCT_BYTES_MAX)
        return 0;
    return error_set(error, -EINVAL,
                     stats ? "set stats->size to sizeof(struct gpucache_stats) first"
                           : "`stats` must not be NULL");
}

int gpucache_pool_stats(gpucache_pool *pool, struct gpucache_stats *stats) {
    API_CALL(call);
    if (check_stats(stats, &call.error) < 0 || pool_check(pool, &call.error) < 0)
        return api_result(&call, -EINVAL);
    resets_notice_for(pool);
    struct gpucache_stats all;
    stats_of_pool(pool, &all);
    api_write_struct(stats, &all, sizeof all);
    return 0;
}

int gpucache_memory_stats(const char *name, struct gpucache_stats *stats) {
    API_CALL(call);
    struct memory *memory = NULL;
    int r = check_stats(stats, &call.error);
    if (r < 0 || (r = api_find_memory(name, &memory, &call.error)) < 0)
        return api_result(&call, r);
    struct gpucache_stats all;
    stats_of_memory(memory, &all);
    api_write_struct(stats, &all, sizeof all);
    return 0;
}

int gpucache_pool_reset_peaks(gpucache_pool *pool) {
    API_CALL(call);
    if (pool_check(pool, &call.error) < 0)
        return api_result(&call, -EINVAL);
    stats_reset_pool(pool);
    return 0;
}

int gpucache_memory_reset_peaks(const char *name) {
    API_CALL(call);
    struct memory *memory = NULL;
    const int r = api_find_memory(name, &memory, &call.error);
    if (r < 0)
        return api_result(&call, r);
    stats_reset_memory(memory);
    return 0;
}
