#include "daemon/broker/requests/limit.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/log.h"
#include "daemon/broker/core/reply.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/quota/rule.h"
#include "daemon/broker/schedule/waiter.h"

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
    limit = rule_limit_in(memory, limit, LIMIT_NONE);
    *reserve = rule_reserve_in(memory, *reserve, 0);
    int r = rule_check_pair(memory, limit, *reserve, error);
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
            limit->subject = (char *)quota_subject(quota, listed->number);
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
