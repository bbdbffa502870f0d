#include "daemon/broker/requests/reconfigure.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "common/log.h"
#include "daemon/broker/memory/cache.h"
#include "daemon/broker/memory/credit.h"
#include "daemon/broker/quota/priority.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/quota/rule.h"
#include "daemon/broker/schedule/reclaim.h"

void memory_configure(struct memory *memory, const struct options *options) {
    const uint64_t total = memory->device->total_bytes;
    const bool is_gpu = memory->device->kind == WIRE__KIND__KIND_CUDA;
    memory->options = *options;
    memory->headroom = is_gpu ? amount_bytes(options->headroom, total, min_u64(GIB, total / 4)) : 0;
    memory->capacity = amount_bytes(options->capacity, total, is_gpu ? total : total / 2);
    memory->keeps_warm = options->warm_cache == OPTION_AUTO ? !is_gpu : options->warm_cache;
    memory->cache_limit = options_cache_limit(options, is_gpu ? total : memory->capacity,
                                              memory->device->kind == WIRE__KIND__KIND_HOST);
}

/* ---- A lowered capacity ---- */

static uint64_t beyond_capacity(const struct memory *memory) {
    return excess(memory->reserved, memory->capacity + retiring_soon(memory));
}

/* It comes before the queue, which would lease a cached segment without asking for room. As under a
 * lowered limit, clients are asked once, and nothing live is taken. */
void capacity_enforce(struct memory *memory) {
    const uint64_t round = memory->capacity_round;
    memory->capacity_round = 0;
    memory->overhang = min_u64(memory->overhang, excess(memory->reserved, memory->capacity));
    if (memory->overhang == 0)
        return;
    cache_evict(memory, beyond_capacity(memory));
    if (round)
        reclaim_ask(memory, beyond_capacity(memory), 0, (struct reclaim_scope){.round = round});
}

static void take_options(struct memory *memory, struct options options) {
    const char *name = memory->device->name;
    const uint64_t capacity = memory->capacity;
    /* A client gives up on the daemon by the value in its welcome. */
    if (options.lease_timeout_ms != memory->options.lease_timeout_ms)
        log_warning("%s.lease_timeout_ms stays %" PRIu64 " until the daemon is restarted", name,
                    memory->options.lease_timeout_ms);
    options.lease_timeout_ms = memory->options.lease_timeout_ms;
    memory_configure(memory, &options);
    if (memory->capacity == capacity)
        return;
    log_info("the capacity of %s is now %s, and was %s", name, BYTES(memory->capacity),
             BYTES(capacity));
    memory->overhang = excess(memory->reserved, memory->capacity);
    memory->capacity_round = ++memory->broker->serial;
}

/* ---- Limits and reservations ---- */

static struct quota *counterpart(struct broker *broker, const struct quota *other) {
    if (other->kind == QUOTA_USER)
        return MAP_FIND(&broker->users, other->id, struct quota, entry);
    LIST_FOR_EACH (struct quota, quota, &broker->open_quotas, open_link)
        if (quota->kind == other->kind &&
            (quota->path ? strcmp(quota->path, other->path) == 0 : quota->id == other->id))
            return quota;
    return NULL;
}

/* Those that it adds set nothing yet, so a failure leaves nothing to undo but to tidy them. */
static int add_missing_quotas(struct broker *broker, struct broker *model) {
    LIST_FOR_EACH (struct quota, wanted, &model->quotas, link) {
        if (counterpart(broker, wanted))
            continue;
        struct quota *quota = quota_new(broker, wanted->kind, wanted->id, wanted->path);
        if (!quota || (quota->kind != QUOTA_USER && quota_open(quota) < 0))
            return -ENOMEM;
    }
    return 0;
}

static void note_change(struct memory *memory, const char *what, const char *whose, uint64_t none,
                        uint64_t before, uint64_t after) {
    if (before == after)
        return;
    rules_note_change(memory);
    log_line(before == none ? LOG_LEVEL_DEBUG : LOG_LEVEL_INFO,
             "the %s of %s in %s is now %s, and was %s", what, whose, memory->device->name,
             after == none ? "none" : BYTES(after), before == none ? "none" : BYTES(before));
}

static void warn_of_override(const struct memory *memory, const char *whose) {
    log_warning("the file's setting for %s in %s is not applied, since gpucachectl limit has set "
                "another; set that to none, and reload again",
                whose, memory->device->name);
}

static void take_default(struct memory *memory, const struct memory *model, enum quota_kind kind,
                         const char *whose) {
    const uint64_t wanted = model->default_limits[kind];
    if (!memory->default_outranks_file[kind]) {
        note_change(memory, "limit", whose, LIMIT_NONE, memory->default_limits[kind], wanted);
        memory->default_limits[kind] = wanted;
    } else if (wanted != LIMIT_NONE && wanted != memory->default_limits[kind]) {
        warn_of_override(memory, whose);
    }
}

static void take_allowances(struct quota *quota, const struct quota *model) {
    struct error name = {""};
    quota_name(quota, &name);
    quota->priority = model ? model->priority : PRIORITY_UNSET;
    quota->max_priority = model ? model->max_priority : PRIORITY_UNSET;
    FOR_EACH_LIMITED (memory, quota->broker) {
        struct allowance *allowance = &quota->allowances[memory->index];
        const struct allowance wanted =
            model ? model->allowances[memory->index] : (struct allowance){.limit = LIMIT_NONE};
        if (allowance->outranks_file) {
            if ((wanted.limit != LIMIT_NONE && wanted.limit != allowance->limit) ||
                (wanted.reserve > 0 && wanted.reserve != allowance->reserve))
                warn_of_override(memory, name.text);
            continue;
        }
        note_change(memory, "limit", name.text, LIMIT_NONE, allowance->limit, wanted.limit);
        note_change(memory, "reservation", name.text, 0, allowance->reserve, wanted.reserve);
        allowance->limit = wanted.limit;
        quota_set_reserve(quota, memory, wanted.reserve);
    }
}

int broker_reconfigure(struct broker *broker, struct broker *model) {
    const int r = add_missing_quotas(broker, model);
    for (unsigned i = 0; r == 0 && i <= broker->memory_count; i++) {
        if (i < broker->memory_count)
            take_options(&broker->memories[i], model->memories[i].options);
        take_default(&broker->memories[i], &model->memories[i], QUOTA_CLIENT, "each client");
        take_default(&broker->memories[i], &model->memories[i], QUOTA_USER, "each user");
    }
    LIST_FOR_EACH (struct quota, quota, &broker->quotas, link) {
        if (quota_is_transient(quota))
            continue;
        if (r == 0)
            take_allowances(quota, counterpart(model, quota));
        quota_tidy(quota);
    }
    if (r < 0)
        return r;
    broker_gpus(broker)->capacity = broker_gpus(model)->capacity;
    broker->default_priority = model->default_priority;
    broker->default_max_priority = model->default_max_priority;
    broker->rules_version = ++broker->serial;
    priorities_update(broker);
    credits_update_all(broker);
    return 0;
}
