/* Opening pools with any options, and trimming and closing them. */
#include "tests/simulation/guest/program.h"

static const char *any_transport(bool is_paged) {
    const struct person *person = world.running->person;
    const bool may_use_ipc = !is_paged && person->uid == 0 && person->pid_namespace == 0;
    static const char *const transports[] = {"auto", "auto", "auto", "auto", "local", "vmm"};
    return may_use_ipc && below(3) == 0 ? "ipc" : ANY_OF(transports);
}

static struct option_list choose_options(struct pool *pool) {
    static const char *const whole[] = {
        "pool",  "pool", "pool",   "pool",
        "exact", "bins", "direct", "linear,initial_size=0,grow_size=16MiB"};
    static const char *const paged[] = {"paged,page_size=2MiB", "paged", "paged",
                                        "paged,page_size=16MiB"};
    static const char *const extras[] = {"",
                                         "",
                                         "",
                                         "",
                                         "idle_ms=200,",
                                         "idle_ms=200,",
                                         "max_cached_bytes=16MiB,",
                                         "max_fenced_bytes=4MiB,",
                                         "daemon=require,",
                                         "caching=off,"};
    const bool is_paged = world.has_pages && below(3);
    const char *policy = is_paged ? ANY_OF(paged) : ANY_OF(whole);
    pool->can_sleep = world.has_sleep && pool->target.memory < HOST && below(4);
    pool->is_asleep = false;
    const char *transport =
                   pool->can_sleep ? "auto,swap=on,swap_digests=off" : any_transport(is_paged),
               *extra = ANY_OF(extras);
    const uint64_t wait_ms = any_wait_ms();
    pool->fences_context = below(4) == 0;
    pool->trims_at_once = below(5) == 0;
    struct option_list list;
    snprintf(list.text, sizeof list.text,
             "%s%spolicy=%s,transport=%s,fence=%s,leak_report=off,%.32s",
             pool->trims_at_once ? "trim_wait_ms=0," : "", extra, policy, transport,
             pool->fences_context ? "context" : "stream", program_wait_option(wait_ms).text);
    TRACE("place %u opens %s with %s", world.running->place, pool->target.name, list.text);
    return list;
}

void program_open_pool(struct pool *pool) {
    const struct before before = program_note();
    pool->is_busy = true;
    program_expect_reason(
        gpucache_pool_open(&pool->handle, pool->target.name, choose_options(pool).text), before);
    pool->is_busy = false;
}

void program_open_default_pool(struct pool *pool) {
    const struct before before = program_note();
    EXPECT(gpucache_set_default_options(choose_options(pool).text) == 0);
    program_expect_reason(gpucache_default_pool(&pool->handle), before);
    EXPECT(gpucache_set_default_options(NULL) == 0);
    pool->is_default = pool->handle;
}

static struct calm begin_trim(const struct pool *pool) {
    return pool->trims_at_once ? (struct calm){0} : returns_begin();
}

void program_close_pool(struct pool *pool) {
    const struct calm calm = begin_trim(pool);
    TRACE("place %u closes %s", world.running->place, pool->target.name);
    pool->is_busy = true;
    program_abandon_blocks(pool);
    EXPECT(gpucache_pool_close(pool->handle) == 0);
    pool->handle = NULL;
    pool->is_busy = false;
    returns_judge_trim(calm, pool->target.memory);
    seen.pool_closed++;
}

void program_trim(struct pool *pool) {
    const struct calm calm = begin_trim(pool);
    TRACE("place %u trims %s", world.running->place, pool->target.name);
    EXPECT(gpucache_pool_trim(pool->handle) == 0);
    returns_judge_trim(calm, pool->target.memory);
}

void program_sleep(struct pool *pool) {
    TRACE("place %u lets %s sleep", world.running->place, pool->target.name);
    pool->is_busy = pool->is_asleep = true;
    EXPECT(gpucache_pool_sleep(pool->handle) == 0);
    pool->is_busy = false;
}

void program_wake(struct pool *pool) {
    const struct before before = program_note();
    TRACE("place %u wakes %s", world.running->place, pool->target.name);
    pool->is_busy = true;
    const int result = gpucache_pool_wake(pool->handle);
    program_expect_reason(result, before);
    if (!(pool->is_asleep = result < 0))
        program_check_blocks(pool);
    seen.wake_failed += result < 0;
    seen.wake_without_daemon += result == 0 && !world.broker;
    pool->is_busy = false;
}
