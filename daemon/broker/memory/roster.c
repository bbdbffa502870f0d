#include "daemon/broker/memory/roster.h"

#include <stdlib.h>

#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/quota/charge.h"
#include "daemon/broker/quota/rule.h"

enum { LAG_MS = 100 };

struct shares {
    size_t count;
    State__Share entries[DEVICES_MAX + 1], *list[DEVICES_MAX + 1];
    struct uuid_text names[DEVICES_MAX + 1];
};

static State__Identity describe(struct identity *identity) {
    State__Identity out = STATE__IDENTITY__INIT;
    out.pid = identity->pid;
    out.uid = identity->uid;
    out.gid = identity->gid;
    out.principal = identity->principal;
    out.n_groups = identity->group_count;
    out.groups = identity->groups;
    out.cgroup = (char *)identity->cgroup;
    out.n_jobs = WIRE_JOBS_MAX;
    out.jobs = identity->jobs;
    out.start_time = identity->start_time;
    out.token = identity->token;
    return out;
}

struct identity *roster_read_identity(const State__Identity *recorded) {
    struct identity *identity = identity_new(recorded->uid, recorded->gid, recorded->groups,
                                             recorded->n_groups, recorded->cgroup);
    if (!identity)
        return NULL;
    identity->pid = recorded->pid;
    identity->principal = recorded->principal;
    identity->start_time = recorded->start_time;
    identity->token = recorded->token;
    for (size_t i = 0; i < recorded->n_jobs && i < WIRE_JOBS_MAX; i++)
        identity->jobs[i] = recorded->jobs[i];
    return identity;
}

static bool has_credit(const struct account *account) {
    FOR_EACH_QUOTA (quota, &account->client->payer)
        if (quota->allowances[account->memory->index].credited == account)
            return true;
    return false;
}

/* Leaves out the memories in which there is nothing to say. `client` is NULL for a job. */
static void list_shares(struct shares *shares, const struct quota *quota, struct client *client) {
    shares->count = 0;
    FOR_EACH_LIMITED (memory, quota->broker) {
        struct uuid_text *name = &shares->names[memory->index];
        State__Share share = rule_share(name->text, &quota->allowances[memory->index]);
        if (client && memory != broker_gpus(quota->broker)) {
            struct account *account = &client->accounts[memory->index];
            /* What it merely claims of a GPU that it cannot open is believed by no daemon. */
            share.held = account->recorded = min_u64(
                account_held(account), account->admission.missing ? account->recorded : UINT64_MAX);
            share.asleep = account_asleep(account);
            share.has_credit = has_credit(account);
        }
        if (share.has_limit || share.reserve || share.held || share.asleep || share.has_credit) {
            *name = memory_lasting_name(memory);
            shares->entries[shares->count] = share;
            shares->list[shares->count] = &shares->entries[shares->count];
            shares->count++;
        }
    }
}

static uint64_t key_in(struct broker *broker, uint64_t *key) {
    if (!*key)
        *key = broker->instance + ++broker->serial;
    return *key;
}

void roster_write_job(struct quota *job) {
    State__Identity owner = describe(job->payer.identity);
    struct shares shares;
    list_shares(&shares, job, NULL);
    State__Job body = STATE__JOB__INIT;
    body.id = job->id;
    body.owner = &owner;
    body.has_priority = job->priority != PRIORITY_UNSET;
    body.priority = body.has_priority ? job->priority : 0;
    body.n_shares = shares.count;
    body.shares = shares.list;
    broker_record(job->broker, JOURNAL_ROSTER,
                  &STATE_ENTRY(JOB, job, key_in(job->broker, &job->record_key), &body));
}

struct listed_opening {
    State__Process__Opening opening;
    struct uuid_text memory;
};

/* A buffer may not reach the next daemon, and then only those that have it open know of it. */
static void list_openings(struct client *client, State__Process *body) {
    body->openings = wire_array_new(client->openings.count, sizeof(struct listed_opening));
    MAP_FOR_EACH (struct opening, opening, &client->openings, entry) {
        if (!body->openings || opening->buffer->charged == 0)
            continue;
        struct listed_opening *listed = (struct listed_opening *)body->openings[body->n_openings++];
        state__process__opening__init(&listed->opening);
        listed->memory = memory_lasting_name(opening->buffer->memory);
        listed->opening.buffer = opening->buffer->id.key;
        listed->opening.memory = listed->memory.text;
        listed->opening.segment_size = opening->buffer->charged;
    }
}

void roster_write(struct client *client) {
    list_remove(&client->changed_link);
    State__Identity identity = describe(client->payer.identity);
    struct shares shares;
    list_shares(&shares, client->quota, client);
    State__Process body = STATE__PROCESS__INIT;
    body.identity = &identity;
    body.name = client->name;
    body.backup = client->sleep.backup;
    body.n_shares = shares.count;
    body.shares = shares.list;
    if (client->openings.count > 0)
        list_openings(client, &body);
    broker_record(
        client->broker, JOURNAL_ROSTER,
        &STATE_ENTRY(PROCESS, process, key_in(client->broker, &client->record_key), &body));
    free(body.openings);
}

void roster_note_growth(struct account *account) {
    if (account_held(account) > account->recorded)
        roster_write(account->client);
}

void roster_write_changes(struct broker *broker) {
    LIST_FOR_EACH (struct client, client, &broker->roster.changed, changed_link)
        roster_write(client);
    broker->roster.written_ms = broker->now_ms;
}

void roster_keep_up(struct broker *broker) {
    if (!list_is_empty(&broker->roster.changed) &&
        is_due(broker, broker->roster.written_ms + LAG_MS))
        roster_write_changes(broker);
}
