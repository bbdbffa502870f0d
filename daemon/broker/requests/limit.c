#include "daemon/broker/requests/limit.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/log.h"
#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/credit.h"
#include "daemon/broker/memory/roster.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/quota/rule.h"

/* One that cannot be saved still holds: a full disk must not keep a limit from being set. */
static void answer_when_saved(const struct client *client, uint64_t request_id,
                              const Wire__SetLimit *rule) {
    const struct broker_host *host = &client->broker->host;
    const bool is_of_process =
        *rule->subject && strcasecmp(rule->kind, quota_kind_names[QUOTA_CLIENT]) == 0;
    struct error why, report;
    if (!host->save ||
        host->save(host->context, is_of_process ? JOURNAL_ROSTER : JOURNAL_LIMITS, &why) == 0) {
        client_confirm(client, request_id);
        return;
    }
    error_set(&report, 0,
              "the change holds now, but a restart of the daemon would lose it: %s; the daemon "
              "saves it once that is mended",
              why.text);
    client_refuse(client, request_id, -EIO, report.text);
}

static void log_change(const struct client *client, const Wire__SetLimit *rule, const char *what,
                       const char *value) {
    if (*value)
        log_info("uid %u has set the %s of %s %s%s%s to %s", client->payer.identity->uid, what,
                 *rule->subject ? CLEAN(rule->kind) : "each",
                 CLEAN(*rule->subject ? rule->subject : rule->kind), *rule->memory ? " in " : "",
                 CLEAN(rule->memory), CLEAN(value));
}

int limit_set(struct client *client, uint64_t request_id, const Wire__SetLimit *rule) {
    if (!client_is_admin(client, request_id, "change limits"))
        return 0;
    struct error report;
    const int r = *rule->priority || *rule->max_priority
                      ? error_set(&report, -EINVAL, "priorities are set in the daemon's settings")
                      : broker_set_limit(client->broker, rule, &report);
    if (r < 0) {
        client_refuse(client, request_id, r, report.text);
        return 0;
    }
    log_change(client, rule, "limit", rule->limit);
    log_change(client, rule, "reservation", rule->reserve);
    roster_write_changes(client->broker);
    credits_update_all(client->broker);
    answer_when_saved(client, request_id, rule);
    return 0;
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
    /* A job that is confined to some GPUs has a limit of 0 on each other. */
    const bool says_nothing = allowance.limit == LIMIT_NONE ||
                              (kind == QUOTA_JOB && allowance.limit + allowance.used == 0);
    if (says_nothing && !allowance.reserve && !waiter)
        return;
    if (list->limits) {
        struct listed_limit *listed = (struct listed_limit *)list->limits[list->n_limits];
        Wire__Limit *limit = &listed->limit;
        wire__limit__init(limit);
        limit->kind = (char *)quota_kind_names[kind];
        if (quota)
            limit->subject = (char *)quota_subject(quota, listed->number);
        limit->memory = (char *)memory->device->name;
        limit->has_limit = allowance.limit != LIMIT_NONE;
        limit->limit = limit->has_limit ? allowance.limit : 0;
        limit->reserve = waiter ? waiter->size : allowance.reserve;
        limit->used = allowance.used + allowance.asleep;
        limit->waiting = waiter != NULL;
    }
    list->n_limits++;
}

static void list_all(Wire__Limits *list, const struct client *asker) {
    list->n_limits = 0;
    FOR_EACH_LIMITED (memory, asker->broker) {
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
