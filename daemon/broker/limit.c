/* The requests that set and show limits and reservations, and those that start jobs. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/log.h"
#include "common/text.h"
#include "daemon/broker/books.h"

#define AMOUNT_UNCHANGED (LIMIT_NONE - 1)

/* A SetLimit that has been read. */
struct rule {
    enum quota_kind kind;
    bool is_default;
    uint64_t id;
    char path[CGROUP_PATH_BYTES_MAX + 1];
    const char *memory;
    uint64_t limit, reserve; /* for amount_bytes(); or LIMIT_NONE, or AMOUNT_UNCHANGED */
};

int broker_read_amount(const char *name, const char *text, uint64_t *amount, struct error *error) {
    *amount = *text ? LIMIT_NONE : AMOUNT_UNCHANGED;
    if (!*text || strcasecmp(text, "none") == 0 || amount_parse(text, amount))
        return 0;
    return error_set(error, -EINVAL,
                     "%s cannot be \"%s\"; use a size such as 20GiB, a share of the capacity such "
                     "as 25%%, or none",
                     name, CLEAN(text));
}

static uint64_t limit_in(const struct memory *memory, uint64_t amount, uint64_t before) {
    if (amount == AMOUNT_UNCHANGED || amount == LIMIT_NONE)
        return amount == LIMIT_NONE ? amount : before;
    return amount_bytes(amount, memory->capacity, 0);
}

static uint64_t reserve_in(const struct memory *memory, uint64_t amount, uint64_t before) {
    return amount == LIMIT_NONE ? 0 : limit_in(memory, amount, before);
}

/* Paths are compared as text, so one with an empty part, "." or ".." would cover nobody. */
static bool is_plain_path(const char *path) {
    for (size_t length; path[0] && path[1]; path += 1 + length) {
        length = strcspn(path + 1, "/");
        if (length <= 2 && strspn(path + 1, ".") == length)
            return false;
    }
    return true;
}

int cgroup_read_path(const char *text, char path[CGROUP_PATH_BYTES_MAX + 1], struct error *error) {
    static const char mount_point[] = "/sys/fs/cgroup/";
    if (strncmp(text, mount_point, sizeof mount_point - 1) == 0)
        text += sizeof mount_point - 1;
    text += strspn(text, "/");
    size_t length = strlen(text);
    while (length > 0 && text[length - 1] == '/')
        length--;
    if (length >= CGROUP_PATH_BYTES_MAX)
        return error_set(error, -EINVAL, "a cgroup's path has at most %d bytes",
                         CGROUP_PATH_BYTES_MAX);
    path[0] = '/';
    memcpy(path + 1, text, length);
    path[length + 1] = '\0';
    return is_plain_path(path)
               ? 0
               : error_set(
                     error, -EINVAL,
                     "\"%s\" is not a cgroup's path; write it without \"..\", \".\" or \"//\"",
                     CLEAN(path));
}

static int read_subject(const char *subject, struct rule *rule, struct error *error) {
    const char *kind = quota_kind_names[rule->kind];
    rule->is_default = !*subject;
    if (rule->is_default && rule->kind > QUOTA_USER)
        return error_set(error, -EINVAL, "name the %s; only clients and users have a default",
                         kind);
    if (rule->is_default && rule->reserve < AMOUNT_UNCHANGED)
        return error_set(error, -EINVAL,
                         "there is no room for a reservation for each %s; name one, or use "
                         "gpucachectl run --reserve",
                         kind);
    if (rule->is_default)
        return 0;
    if (rule->kind == QUOTA_CGROUP)
        return cgroup_read_path(subject, rule->path, error);
    char *end;
    rule->id = strtoull(subject, &end, 10);
    return *end || *subject < '0' || *subject > '9' || rule->id > UINT32_MAX
               ? error_set(error, -EINVAL, "\"%s\" is not a %s's number", CLEAN(subject), kind)
               : 0;
}

static int read_rule(const Wire__SetLimit *given, struct rule *rule, struct error *error) {
    *rule = (struct rule){.kind = QUOTA_CLIENT, .memory = given->memory};
    while (rule->kind < QUOTA_KINDS && strcasecmp(given->kind, quota_kind_names[rule->kind]) != 0)
        rule->kind++;
    if (rule->kind == QUOTA_KINDS)
        return error_set(error, -EINVAL, "\"%s\" has no limits; use client, user, group or cgroup",
                         CLEAN(given->kind));
    if (broker_read_amount("limit", given->limit, &rule->limit, error) < 0 ||
        broker_read_amount("reserve", given->reserve, &rule->reserve, error) < 0)
        return -EINVAL;
    return read_subject(given->subject, rule, error);
}

/* GPUs come first among the memories. */
static bool applies_in(const struct rule *rule, const struct memory *memory) {
    return *rule->memory ? memory_is_named(memory, rule->memory)
                         : memory->device->kind == memory->broker->memories[0].device->kind;
}

/* ---- Setting ---- */

static bool is_about(const struct rule *rule, const struct quota *quota) {
    return quota->kind == rule->kind &&
           (quota->path ? strcmp(quota->path, rule->path) == 0 : quota->id == rule->id);
}

static int find_quota(struct broker *broker, const struct rule *rule, struct quota **found,
                      struct error *error) {
    unsigned rules = 0;
    LIST_FOR_EACH (struct quota, quota, &broker->quotas, link) {
        rules += quota->kind >= QUOTA_CGROUP;
        if (is_about(rule, quota)) {
            *found = quota;
            return 0;
        }
    }
    if (rule->kind == QUOTA_CLIENT)
        return error_set(error, -ESRCH, "no client has pid %" PRIu64 "; see gpucachectl stats",
                         rule->id);
    if (rule->kind != QUOTA_USER && rules >= RULES_MAX)
        return error_set(error, -ENOSPC, "%d groups and cgroups have limits; set some to none",
                         RULES_MAX);
    struct quota *quota =
        quota_new(broker, rule->kind, rule->id, rule->kind == QUOTA_CGROUP ? rule->path : NULL);
    if (!quota || (rule->kind != QUOTA_USER && quota_open(quota) < 0))
        return error_set(error, -ENOMEM, BROKER_NO_MEMORY);
    *found = quota;
    return 0;
}

/* Jobs aside: they end, and until then a new reservation only keeps others from growing. */
static uint64_t reserved_for_others(const struct quota *except, const struct memory *memory) {
    uint64_t bytes = 0;
    LIST_FOR_EACH (struct quota, quota, &memory->broker->quotas, link)
        if (quota != except && quota->kind != QUOTA_JOB)
            bytes += quota->allowances[memory->index].reserve;
    return bytes;
}

static int check_pair(const struct memory *memory, uint64_t limit, uint64_t reserve,
                      struct error *error) {
    if (reserve > limit)
        return error_set(error, -EINVAL,
                         "in %s the reservation, %s, is above the limit, %s; raise the limit too",
                         memory->device->name, BYTES(reserve), BYTES(limit));
    if ((limit > 0 && limit < SEGMENT_UNIT) || (reserve > 0 && reserve < SEGMENT_UNIT))
        return error_set(error, -EINVAL,
                         "%s is less than one segment of %s; give it a unit, as in 20GiB or 25%%",
                         BYTES(reserve && reserve < SEGMENT_UNIT ? reserve : limit),
                         BYTES(SEGMENT_UNIT));
    return 0;
}

static bool is_client_in_job(const struct quota *quota) {
    if (quota->kind != QUOTA_CLIENT)
        return false;
    const struct payer *payer = LIST_FIRST(&quota->members, struct membership, quota_link)->payer;
    return identity_job_count(payer->identity) > 0;
}

static int check_in(const struct rule *rule, const struct quota *quota, const struct memory *memory,
                    struct error *error) {
    const struct allowance before =
        quota ? quota->allowances[memory->index] : (struct allowance){.limit = LIMIT_NONE};
    const uint64_t reserve = reserve_in(memory, rule->reserve, before.reserve);
    uint64_t limit = limit_in(memory, rule->limit, before.limit);
    /* Beyond the default limit, a reservation would be kept from all and used by none. */
    if (limit == LIMIT_NONE && reserve > before.reserve)
        limit = memory->default_limits[rule->kind];
    const int r = check_pair(memory, limit, reserve, error);
    if (r < 0 || reserve <= before.reserve)
        return r;
    if (quota && is_client_in_job(quota))
        return error_set(error, -EINVAL,
                         "pid %" PRIu64 " runs in a job, and draws on the job's reservation; give "
                         "that with gpucachectl run --reserve",
                         quota->id);
    const uint64_t others = reserved_for_others(quota, memory);
    if (others + reserve > memory->capacity)
        return error_set(error, -ENOSPC,
                         "%s cannot be reserved in %s: its capacity is %s, of which %s is reserved "
                         "for others",
                         BYTES(reserve), memory->device->name, BYTES(memory->capacity),
                         BYTES(others));
    return 0;
}

static void apply_in(const struct rule *rule, struct quota *quota, struct memory *memory) {
    memory->limits_round = ++memory->broker->serial;
    if (!quota) {
        uint64_t *limit = &memory->default_limits[rule->kind];
        *limit = limit_in(memory, rule->limit, *limit);
        memory->default_outranks_file[rule->kind] = *limit != LIMIT_NONE;
        return;
    }
    struct allowance *allowance = &quota->allowances[memory->index];
    allowance->limit = limit_in(memory, rule->limit, allowance->limit);
    quota_set_reserve(quota, memory, reserve_in(memory, rule->reserve, allowance->reserve));
    allowance->outranks_file = allowance->limit != LIMIT_NONE || allowance->reserve > 0;
}

int broker_set_limit(struct broker *broker, const Wire__SetLimit *given, struct error *error) {
    struct rule rule;
    struct quota *quota = NULL;
    int r = read_rule(given, &rule, error);
    if (r < 0 || (!rule.is_default && (r = find_quota(broker, &rule, &quota, error)) < 0))
        return r;
    bool has_memory = false;
    FOR_EACH_MEMORY (memory, broker) {
        if (r == 0 && applies_in(&rule, memory)) {
            has_memory = true;
            r = check_in(&rule, quota, memory, error);
        }
    }
    if (!has_memory)
        r = memory_say_unknown(broker, rule.memory, error);
    FOR_EACH_MEMORY (memory, broker)
        if (r == 0 && applies_in(&rule, memory))
            apply_in(&rule, quota, memory);
    if (quota)
        quota_tidy(quota);
    return r;
}

int limit_set(struct client *client, uint64_t request_id, const Wire__SetLimit *rule) {
    if (!client_is_admin(client, request_id, "change limits"))
        return 0;
    struct error report;
    const int r = broker_set_limit(client->broker, rule, &report);
    if (r < 0) {
        client_refuse(client, request_id, r, report.text);
        return 0;
    }
    log_info("uid %u has set %s \"%s\" in \"%s\": limit \"%s\", reserve \"%s\"",
             client->payer.identity->uid, CLEAN(rule->kind), CLEAN(rule->subject),
             CLEAN(rule->memory), CLEAN(rule->limit), CLEAN(rule->reserve));
    client_confirm(client, request_id);
    return 0;
}

/* Live memory cannot be taken away, but a client would reuse its idle segments without asking. */
void limits_enforce(struct memory *memory) {
    if (!memory->limits_round)
        return;
    LIST_FOR_EACH (struct quota, quota, &memory->broker->quotas, link)
        reclaim_ask(memory,
                    excess(quota->allowances[memory->index].used, quota_limit(quota, memory)), 0,
                    (struct appeal){.round = memory->limits_round, .within = quota});
    memory->limits_round = 0;
}

/* ---- Jobs ---- */

static int open_job(struct client *client, uint64_t number, struct error *error) {
    struct broker *broker = client->broker;
    struct identity *owner = client->payer.identity;
    if (client->payer.user->job_count >= USER_JOBS_MAX)
        return error_set(error, -EDQUOT, "this user has %d jobs, the most that one may",
                         USER_JOBS_MAX);
    LIST_FOR_EACH (struct quota, job, &broker->open_quotas, open_link) {
        if (job->kind != QUOTA_JOB || job->id != number || job->payer.identity->uid != owner->uid)
            continue;
        if (job->owner)
            return error_set(error, -EEXIST, "the job has been started already");
        job->owner = client;
        client->job = job;
        return 0;
    }
    struct quota *job = quota_new(broker, QUOTA_JOB, number, NULL);
    if (!job)
        return error_set(error, -ENOMEM, BROKER_NO_MEMORY);
    job->payer.job = job;
    if (payer_open(&job->payer, broker, owner, NULL) < 0) {
        quota_tidy(job);
        return error_set(error, -ENOMEM, BROKER_NO_MEMORY);
    }
    job->payer.user->job_count++;
    if (quota_open(job) < 0)
        return error_set(error, -ENOMEM, BROKER_NO_MEMORY);
    job->owner = client;
    client->job = job;
    return 0;
}

static int prepare_job(struct client *client, const Wire__StartJob *request, uint64_t *reserve,
                       struct error *error) {
    const struct memory *memory = &client->broker->memories[request->memory];
    uint64_t limit;
    if (broker_read_amount("--limit", request->limit, &limit, error) < 0 ||
        broker_read_amount("--reserve", request->reserve, reserve, error) < 0)
        return -EINVAL;
    limit = limit_in(memory, limit, LIMIT_NONE);
    *reserve = reserve_in(memory, *reserve, 0);
    int r = check_pair(memory, limit, *reserve, error);
    if (r == 0 && !client->job)
        r = open_job(client, request->job, error);
    if (r < 0 || !client->job)
        return r;
    client->job->allowances[memory->index].limit = limit;
    return 0;
}

int limit_start_job(struct client *client, uint64_t request_id, const Wire__StartJob *request,
                    struct error *error) {
    struct account *account = account_in(client, request->memory, error);
    if (!account)
        return -EBADMSG;
    if (client->page || !request->job || client->waiter_count > 0 ||
        (client->job && client->job->id != request->job))
        return error_set(error, -EBADMSG, "a control session starts one job, a memory at a time");
    uint64_t reserve = 0;
    const int r = prepare_job(client, request, &reserve, error);
    if (r < 0 || !client->job)
        client_refuse(client, request_id, r, error->text);
    else if (reserve <= client->job->allowances[request->memory].reserve)
        client_confirm(client, request_id);
    else
        return waiter_add_job(account, request_id, client->job, reserve, request->wait_ms);
    return 0;
}

void limit_end_job(struct client *client) {
    struct quota *job = client->job;
    if (!job)
        return;
    client->job = NULL;
    job->owner = NULL;
    quota_tidy(job);
}

/* ---- Showing ---- */

static const char *subject_of(const struct quota *quota, char number[24]) {
    snprintf(number, 24, "%" PRIu64,
             quota->kind == QUOTA_JOB ? quota->payer.identity->pid : quota->id);
    return quota->path ? quota->path : number;
}

void quota_name(const struct quota *quota, struct error *text) {
    static const char *const words[QUOTA_KINDS] = {"the job of gpucachectl's pid", "pid", "uid",
                                                   "the cgroup", "gid"};
    char number[24];
    error_append(text, "%s %s", words[quota->kind], CLEAN(subject_of(quota, number)));
}

struct listed_limit {
    Wire__Limit limit;
    char number[24];
};

static bool is_shown(const struct quota *quota, const struct client *asker) {
    const struct payer *payer = &quota->payer;
    if (quota->kind == QUOTA_CLIENT)
        payer = LIST_FIRST(&quota->members, struct membership, quota_link)->payer;
    return quota_is_transient(quota)
               ? identity_may_see(asker->payer.identity, payer->identity->principal)
               : asker->payer.identity->is_admin || payer_is_member(&asker->payer, quota);
}

static const struct waiter *waiting_job(const struct quota *quota, const struct memory *memory) {
    if (quota->owner && quota->owner->waiter_count)
        LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link)
            if (waiter->job == quota)
                return waiter;
    return NULL;
}

/* With no array it only counts. */
static void list_one(Wire__Limits *list, const struct memory *memory, enum quota_kind kind,
                     const struct quota *quota) {
    struct allowance allowance = {.limit = memory->default_limits[kind]};
    const struct waiter *waiter = quota ? waiting_job(quota, memory) : NULL;
    if (quota)
        allowance = quota->allowances[memory->index];
    if (quota && kind == QUOTA_USER && allowance.used)
        allowance.limit = quota_limit(quota, memory);
    if (allowance.limit == LIMIT_NONE && !allowance.reserve && !waiter)
        return;
    if (list->limits) {
        struct listed_limit *listed = (struct listed_limit *)list->limits[list->n_limits];
        Wire__Limit *limit = &listed->limit;
        wire__limit__init(limit);
        limit->kind = (char *)quota_kind_names[kind];
        if (quota)
            limit->subject = (char *)subject_of(quota, listed->number);
        limit->memory = (char *)memory->device->name;
        limit->has_limit = allowance.limit != LIMIT_NONE;
        limit->limit = limit->has_limit ? allowance.limit : 0;
        limit->reserve = waiter ? waiter->size : allowance.reserve;
        limit->used = allowance.used;
        limit->waiting = waiter != NULL;
    }
    list->n_limits++;
}

static void list_all(Wire__Limits *list, const struct client *asker) {
    list->n_limits = 0;
    FOR_EACH_MEMORY (memory, asker->broker) {
        list_one(list, memory, QUOTA_CLIENT, NULL);
        list_one(list, memory, QUOTA_USER, NULL);
        LIST_FOR_EACH (struct quota, quota, &asker->broker->quotas, link)
            if (is_shown(quota, asker))
                list_one(list, memory, quota->kind, quota);
    }
}

int limit_list(struct client *client, uint64_t request_id) {
    Wire__Limits body = WIRE__LIMITS__INIT;
    list_all(&body, client);
    body.limits = wire_array_new(body.n_limits, sizeof(struct listed_limit));
    if (!body.limits)
        return -ENOMEM;
    list_all(&body, client);
    client_send(client, &WIRE_MESSAGE(LIMITS, limits, request_id, &body), -1);
    free(body.limits);
    return 0;
}
