#include "client/src/diagnostics/failure.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/base/name.h"
#include "client/src/pool/pool.h"
#include "common/bytes.h"
#include "common/text.h"

static void name_rank(struct error *error) {
    const struct rank rank = process_rank();
    if (rank.launcher)
        error_append(error, ", %s rank %.16s", rank.launcher, CLEAN(rank.rank));
    if (rank.launcher && *rank.size)
        error_append(error, " of %.16s", CLEAN(rank.size));
}

static uint64_t live_in(gpucache_pool *pool) {
    uint64_t live = 0;
    POOL_FOR_EACH_ARENA (arena, pool)
        live += atomic_load_explicit(&arena->mirror->live, memory_order_relaxed);
    return live;
}

/* One entry for each memory and each custom pool. */
static void name_use(struct error *error) {
    struct map *open = pools_lock();
    struct {
        const char *name;
        uint64_t live, leased;
    } uses[12] = {{0}};
    MAP_FOR_EACH (gpucache_pool, pool, open, entry) {
        size_t i = 0;
        while (i < LENGTH(uses) && uses[i].name && strcmp(uses[i].name, pool->name) != 0)
            i++;
        if (i == LENGTH(uses))
            continue;
        uses[i].name = pool->name;
        uses[i].live += live_in(pool);
        uses[i].leased += pool->leased;
    }
    for (size_t i = 0; i < LENGTH(uses) && uses[i].name; i++)
        error_append(error, "%s %s: %s live of %s leased", i ? ";" : ". This process uses",
                     uses[i].name, BYTES(uses[i].live), BYTES(uses[i].leased));
    pools_unlock();
}

static const char *headline(int code) {
    switch (code) {
    case -ENOMEM:
        return "out of memory";
    case -EDQUOT:
        return "over a limit";
    case -EDEADLK:
        return "deadlock";
    case -E2BIG:
        return "request too large";
    default:
        return "no memory";
    }
}

int failure_explain(gpucache_pool *pool, int code, uint64_t requested, const char *label,
                    struct error *error) {
    if (code == -EINVAL)
        return code;
    const struct error cause = *error;
    error_set(error, 0, "%s on %s", headline(code), pool->name);
    if (pool->memory->device >= 0)
        error_append(error, " (%s)", pool->memory->gpu.name);
    name_rank(error);
    error_append(error, ", asked for %s (%" PRIu64 " bytes)", BYTES(requested), requested);
    if (label && *label)
        error_append(error, " for \"%s\"", CLEAN(label));
    error_append(error, ": %s", cause.text);
    const struct custom_source *custom = pool->custom;
    const char *advice = !custom           ? ""
                         : code == -ENOMEM ? custom->out_of_memory_advice
                         : code == -E2BIG  ? custom->too_large_advice
                                           : "";
    const int length = (int)strlen(advice);
    if (length > 0) /* name_use() begins with a full stop of its own */
        error_append(error, ". %.*s", length - (advice[length - 1] == '.'), advice);
    name_use(error);
    return code;
}

int failure_keep_first(gpucache_pool *pool, struct error *error) {
    pthread_mutex_lock(&pool->lock);
    if (!pool->first_failure[0])
        text_clean(pool->first_failure, sizeof pool->first_failure, error->text);
    else if (strcmp(pool->first_failure, error->text) != 0)
        error_set(error, 0, "CUDA fails again; at first %s", pool->first_failure);
    pthread_mutex_unlock(&pool->lock);
    return -EIO;
}
