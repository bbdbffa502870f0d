#include "daemon/broker/requests/job.h"

#include <errno.h>

#include "common/priority.h"
#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/credit.h"
#include "daemon/broker/memory/roster.h"
#include "daemon/broker/quota/priority.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/quota/rule.h"
#include "daemon/broker/schedule/waiter.h"

static struct quota *find_job(const struct client *client, uint64_t number) {
    LIST_FOR_EACH (struct quota, job, &client->broker->open_quotas, open_link)
        if (job->kind == QUOTA_JOB && job->id == number &&
            job->payer.identity->uid == client->payer.identity->uid)
            return job;
    return NULL;
}

static struct quota *new_job(struct client *client, uint64_t number) {
    struct quota *job = quota_new(client->broker, QUOTA_JOB, number, NULL);
    if (!job)
        return NULL;
    job->payer.job = job;
    if (payer_open(&job->payer, client->broker, client->payer.identity, NULL) < 0) {
        quota_tidy(job);
        return NULL;
    }
    job->payer.user->job_count++;
    return quota_open(job) < 0 ? NULL : job;
}

int job_open(struct client *client, uint64_t number, struct error *error) {
    struct quota *job = find_job(client, number);
    if (job && job->owner && !client_is_absent(job->owner))
        return error_set(error, -EEXIST, "the job has been started already");
    if (!job && client->payer.user->job_count >= USER_JOBS_MAX)
        return error_set(error, -EDQUOT, "this user has %d jobs, the most that one may",
                         USER_JOBS_MAX);
    client->broker->recovery.may_lack_some |= !job && client->payer.identity->is_returning;
    if (!job && !(job = new_job(client, number)))
        return error_set(error, -ENOMEM, BROKER_NO_MEMORY);
    struct client *absent = job->owner;
    job->owner = client;
    client->job = job;
    if (absent) {
        absent->job = NULL;
        broker_bury(absent); /* or it would keep an outer job going */
    }
    return 0;
}

void job_disown(struct client *client) {
    struct quota *job = client->job;
    if (!job)
        return;
    client->job = NULL;
    job->owner = NULL;
    quota_tidy(job);
}

/* ---- A request ---- */

struct terms {
    uint64_t limit, reserve;
};

static int read_terms(const struct memory *memory, const Wire__StartJob *request,
                      struct terms *terms, struct error *error) {
    if (broker_read_amount("--limit", request->limit, &terms->limit, error) < 0 ||
        broker_read_amount("--reserve", request->reserve, &terms->reserve, error) < 0)
        return -EINVAL;
    terms->limit = rule_limit_in(memory, terms->limit, LIMIT_NONE);
    terms->reserve = rule_reserve_in(memory, terms->reserve, 0);
    return rule_check_pair(memory, terms->limit, terms->reserve, error);
}

/* A job that runs already is not refused for a ceiling that has been lowered; that just binds. */
static int check_priority(const struct client *client, const Wire__StartJob *request,
                          struct error *error) {
    const int32_t ceiling = payer_max_priority(&client->payer);
    if (!request->has_priority || request->priority <= ceiling ||
        client->payer.identity->is_returning)
        return 0;
    return error_set(error, -EPERM,
                     "--priority %d is above %d, the most that this user may ask for here; use "
                     "that, or have max_priority raised in the daemon's settings",
                     request->priority, ceiling);
}

static int prepare(struct client *client, const Wire__StartJob *request, struct error *error) {
    int r = check_priority(client, request, error);
    if (r == 0 && !client->job)
        r = job_open(client, request->job, error);
    if (r < 0 || !client->job)
        return r;
    const int32_t priority = request->has_priority ? request->priority : PRIORITY_UNSET;
    if (client->job->priority != priority) {
        client->job->priority = priority;
        priorities_update(client->broker);
    }
    return 0;
}

/* A job that ran under a daemon which left no roster does not queue for what it had. */
static bool takes_back(struct account *account, uint64_t reserve) {
    struct client *client = account->client;
    struct memory *memory = account->memory;
    const struct allowance *allowance = &client->job->allowances[memory->index];
    const struct overdraft overdraft = payer_try(
        &client->job->payer, memory, excess(reserve, max_u64(allowance->used, allowance->reserve)));
    return client->payer.identity->is_returning && !account->admission.missing &&
           client->broker->now_ms < client->broker->recovery.until_ms && !overdraft.quota &&
           memory_committed(memory) + overdraft.growth <= memory->capacity;
}

static int start_in(struct account *account, uint64_t request_id, const Wire__StartJob *request,
                    struct terms terms) {
    struct client *client = account->client;
    struct allowance *allowance = &client->job->allowances[account->memory->index];
    bool has_changed = allowance->limit != terms.limit && !list_is_empty(&client->job->members);
    allowance->limit = terms.limit;
    if (terms.reserve > allowance->reserve && takes_back(account, terms.reserve)) {
        quota_set_reserve(client->job, account->memory, terms.reserve);
        has_changed = true;
    }
    roster_write_job(client->job);
    if (has_changed) {
        rules_note_change(account->memory);
        credits_update_all(client->broker);
    }
    if (terms.reserve > allowance->reserve)
        return waiter_add_job(account, request_id, terms.reserve, request);
    client_confirm(client, request_id);
    return 0;
}

static int check_request(struct client *client, const Wire__StartJob *request,
                         struct error *error) {
    if (client->page || !request->job || client->waiter_count > 0 ||
        (client->job && client->job->id != request->job))
        return error_set(error, -EBADMSG, "a control session starts one job, a memory at a time");
    if (request->priority < -PRIORITY_MAX || request->priority > PRIORITY_MAX)
        return error_set(error, -EBADMSG, "%d is no priority", request->priority);
    for (size_t i = 0; i < request->n_alternatives; i++) {
        if (!account_in(client, request->alternatives[i], error))
            return -EBADMSG;
        if (i > 0 && request->alternatives[i] <= request->alternatives[i - 1])
            return error_set(error, -EBADMSG, "a job's alternatives must be in order");
    }
    return account_in(client, request->memory, error) ? 0 : -EBADMSG;
}

int job_start(struct client *client, uint64_t request_id, const Wire__StartJob *request,
              struct error *error) {
    if (check_request(client, request, error) < 0)
        return -EBADMSG;
    const size_t count = request->n_alternatives ? request->n_alternatives : 1;
    const uint32_t *memories = request->n_alternatives ? request->alternatives : &request->memory;
    struct terms terms[DEVICES_MAX];
    int r = 0;
    for (size_t i = 0; r == 0 && i < count; i++)
        r = read_terms(&client->broker->memories[memories[i]], request, &terms[i], error);
    if (r < 0 || (r = prepare(client, request, error)) < 0) {
        client_refuse(client, request_id, r, error->text);
        return 0;
    }
    if (request->n_alternatives == 0)
        return start_in(&client->accounts[request->memory], request_id, request, terms[0]);
    roster_write_job(client->job);
    for (size_t i = 0; r == 0 && i < count; i++)
        r = waiter_add_job(&client->accounts[memories[i]], request_id, terms[i].reserve, request);
    return r;
}
