#include "daemon/broker/quota/rule.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/priority.h"
#include "daemon/broker/quota/quota.h"

/* A SetLimit that has been read. */
struct rule {
    enum quota_kind kind;
    bool is_default;
    uint64_t id;
    char path[CGROUP_PATH_BYTES_MAX + 1];
    const char *memory;
    uint64_t limit, reserve;        /* for amount_bytes(); or LIMIT_NONE, or AMOUNT_UNCHANGED */
    int32_t priority, max_priority; /* or PRIORITY_UNSET */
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

int broker_read_priority(const char *name, const char *text, int32_t *priority,
                         struct error *error) {
    *priority = PRIORITY_UNSET;
    return *text ? priority_parse(name, text, priority, error) : 0;
}

uint64_t rule_limit_in(const struct memory *memory, uint64_t amount, uint64_t before) {
    if (amount == AMOUNT_UNCHANGED || amount == LIMIT_NONE)
        return amount == LIMIT_NONE ? amount : before;
    return amount_bytes(amount, memory->capacity, 0);
}

uint64_t rule_reserve_in(const struct memory *memory, uint64_t amount, uint64_t before) {
    return amount == LIMIT_NONE ? 0 : rule_limit_in(memory, amount, before);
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
        broker_read_amount("reserve", given->reserve, &rule->reserve, error) < 0 ||
        broker_read_priority("priority", given->priority, &rule->priority, error) < 0 ||
        broker_read_priority("max_priority", given->max_priority, &rule->max_priority, error) < 0)
        return -EINVAL;
    return read_subject(given->subject, rule, error);
}

/* GPUs come first among the memories. */
static bool applies_in(const struct rule *rule, const struct memory *memory) {
    if (memory == broker_gpus(memory->broker) && !memory_is_gpu(memory->broker->memories))
        return false;
    return *rule->memory ? memory_is_named(memory, rule->memory)
                         : memory->device->kind == memory->broker->memories[0].device->kind;
}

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

int rule_check_pair(const struct memory *memory, uint64_t limit, uint64_t reserve,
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
    const uint64_t reserve = rule_reserve_in(memory, rule->reserve, before.reserve);
    uint64_t limit = rule_limit_in(memory, rule->limit, before.limit);
    /* Beyond the default limit, a reservation would be kept from all and used by none. */
    if (limit == LIMIT_NONE && reserve > before.reserve)
        limit = memory->default_limits[rule->kind];
    if (reserve > 0 && memory == broker_gpus(memory->broker))
        return error_set(error, -EINVAL,
                         "a reservation is in one GPU, or in each; use cuda:N or cuda, not gpus");
    const int r = rule_check_pair(memory, limit, reserve, error);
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

static uint64_t hash_text(uint64_t hash, const char *text) {
    do
        hash = (hash ^ (uint8_t)*text) * 0x100000001b3U; /* FNV-1a */
    while (*text++);
    return hash;
}

/* That of a single client is in the roster, since it ends with the process. */
static void record(enum quota_kind kind, struct quota *quota, const struct memory *memory) {
    if (quota && kind == QUOTA_CLIENT) {
        struct payer *payer = LIST_FIRST(&quota->members, struct membership, quota_link)->payer;
        client_note_change(CONTAINER_OF(payer, struct client, payer));
        return;
    }
    char number[24];
    struct uuid_text name = memory_lasting_name(memory);
    State__Share share =
        rule_share(name.text, quota ? &quota->allowances[memory->index]
                                    : &(struct allowance){.limit = memory->default_limits[kind]});
    State__Rule rule = STATE__RULE__INIT;
    rule.kind = (char *)quota_kind_names[kind];
    rule.subject = (char *)(quota ? quota_subject(quota, number) : "");
    rule.share = &share;
    const uint64_t key =
        hash_text(hash_text(hash_text(0xcbf29ce484222325U, rule.kind), rule.subject), name.text);
    if (share.has_limit || share.reserve)
        broker_record(memory->broker, JOURNAL_LIMITS, &STATE_ENTRY(RULE, rule, key, &rule));
    else
        broker_erase(memory->broker, JOURNAL_LIMITS, key);
}

static void apply_in(const struct rule *rule, struct quota *quota, struct memory *memory) {
    rules_note_change(memory);
    if (!quota) {
        uint64_t *limit = &memory->default_limits[rule->kind];
        *limit = rule_limit_in(memory, rule->limit, *limit);
        memory->default_outranks_file[rule->kind] = *limit != LIMIT_NONE;
        return;
    }
    struct allowance *allowance = &quota->allowances[memory->index];
    allowance->limit = rule_limit_in(memory, rule->limit, allowance->limit);
    quota_set_reserve(quota, memory, rule_reserve_in(memory, rule->reserve, allowance->reserve));
    allowance->outranks_file = allowance->limit != LIMIT_NONE || allowance->reserve > 0;
}

static int set_sizes(struct broker *broker, const struct rule *rule, struct quota *quota,
                     struct error *error) {
    int r = -ENODEV;
    FOR_EACH_LIMITED (memory, broker)
        if (applies_in(rule, memory) && (r = check_in(rule, quota, memory, error)) < 0)
            return r;
    if (r < 0)
        return memory_say_unknown(broker, rule->memory, error);
    FOR_EACH_LIMITED (memory, broker) {
        if (applies_in(rule, memory)) {
            apply_in(rule, quota, memory);
            record(rule->kind, quota, memory);
        }
    }
    return 0;
}

static void set_priorities(struct broker *broker, const struct rule *rule, struct quota *quota) {
    if (rule->priority != PRIORITY_UNSET)
        *(quota ? &quota->priority : &broker->default_priority) = rule->priority;
    if (rule->max_priority != PRIORITY_UNSET)
        *(quota ? &quota->max_priority : &broker->default_max_priority) = rule->max_priority;
}

int broker_set_limit(struct broker *broker, const Wire__SetLimit *given, struct error *error) {
    struct rule rule;
    struct quota *quota = NULL;
    int r = read_rule(given, &rule, error);
    if (r < 0 || (!rule.is_default && (r = find_quota(broker, &rule, &quota, error)) < 0))
        return r;
    if (*given->priority || *given->max_priority)
        set_priorities(broker, &rule, quota);
    else
        r = set_sizes(broker, &rule, quota, error);
    if (quota)
        quota_tidy(quota);
    return r;
}

/* ---- From one daemon to the next ---- */

State__Share rule_share(char *memory, const struct allowance *allowance) {
    State__Share share = STATE__SHARE__INIT;
    share.memory = memory;
    share.has_limit = allowance->limit != LIMIT_NONE;
    share.limit = share.has_limit ? allowance->limit : 0;
    share.reserve = allowance->reserve;
    return share;
}

/* It was checked when it was set, and holds through a lowered capacity as it does in a reload. */
struct memory *rule_take_share(struct broker *broker, enum quota_kind kind, struct quota *quota,
                               const State__Share *share) {
    struct memory *memory = memory_by_lasting_name(broker, share->memory);
    const struct rule rule = {
        .kind = kind,
        .limit = share->has_limit ? min_u64(share->limit, BYTES_MAX) : LIMIT_NONE,
        .reserve = memory == broker_gpus(broker) ? 0 : min_u64(share->reserve, BYTES_MAX)};
    if (memory)
        apply_in(&rule, quota, memory);
    return memory;
}

int rule_recall(struct broker *broker, const State__Rule *recorded) {
    Wire__SetLimit given = WIRE__SET_LIMIT__INIT;
    given.kind = recorded->kind;
    given.subject = recorded->subject;
    struct rule rule;
    struct quota *quota = NULL;
    struct error ignored;
    if (!recorded->share || read_rule(&given, &rule, &ignored) < 0)
        return -EBADMSG;
    const int r = rule.is_default ? 0 : find_quota(broker, &rule, &quota, &ignored);
    if (r < 0)
        return r == -ENOMEM ? r : -EBADMSG;
    rule_take_share(broker, rule.kind, quota, recorded->share);
    if (quota)
        quota_tidy(quota);
    return 0;
}

void broker_list_limited(struct broker *broker,
                         void (*visit)(void *context, const char *memory, const char *kind,
                                       const char *subject),
                         void *context) {
    FOR_EACH_LIMITED (memory, broker) {
        const struct uuid_text name = memory_lasting_name(memory);
        char number[24];
        if (memory->default_limits[QUOTA_CLIENT] != LIMIT_NONE ||
            memory->default_limits[QUOTA_USER] != LIMIT_NONE)
            visit(context, name.text, NULL, NULL);
        LIST_FOR_EACH (struct quota, quota, &broker->quotas, link)
            if (!quota_is_transient(quota) && quota->allowances[memory->index].limit != LIMIT_NONE)
                visit(context, name.text, quota_kind_names[quota->kind],
                      quota_subject(quota, number));
    }
}

uint64_t broker_rules_version(const struct broker *broker) {
    return broker->rules_version;
}

/* ---- Names ---- */

const char *quota_subject(const struct quota *quota, char number[24]) {
    snprintf(number, 24, "%" PRIu64,
             quota->kind == QUOTA_JOB ? quota->payer.identity->pid : quota->id);
    return quota->path ? quota->path : number;
}

void quota_name(const struct quota *quota, struct error *text) {
    static const char *const words[QUOTA_KINDS] = {"the job started by pid", "pid", "uid",
                                                   "the cgroup", "gid"};
    char number[24];
    error_append(text, "%s %s", words[quota->kind], CLEAN(quota_subject(quota, number)));
}
