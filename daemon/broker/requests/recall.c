#include "daemon/broker/requests/recall.h"

#include <errno.h>

#include "daemon/broker/memory/backup.h"
#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/memory/credit.h"
#include "daemon/broker/memory/kept.h"
#include "daemon/broker/memory/roster.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/quota/priority.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/quota/rule.h"
#include "daemon/broker/requests/client.h"
#include "daemon/broker/requests/job.h"

enum {
    RECOVERY_MS = 1500, /* a client tries to connect at least once a second */
    LOOK_MS = 250,
    UNKNOWN_MS = 10000, /* until one that cannot be seen, and is not back, counts as gone */
};

static int add_absent(struct broker *broker, const State__Identity *recorded, const char *name,
                      struct client **added) {
    *added = NULL;
    if (!recorded)
        return -EBADMSG;
    struct identity *identity = roster_read_identity(recorded);
    *added = identity ? client_new(broker, identity, name) : NULL;
    identity_drop(identity);
    if (!*added)
        return -ENOMEM;
    list_append(&broker->recovery.absent, &(*added)->absent_link);
    return 0;
}

/* Its owner keeps it until all its processes have been recalled, and is then looked for too. */
static int recall_job(struct broker *broker, uint64_t key, const State__Job *recorded) {
    struct client *owner;
    struct error ignored;
    int r = add_absent(broker, recorded->owner, "gpucachectl", &owner);
    if (!owner || (r = job_open(owner, recorded->id, &ignored)) < 0)
        return r == -ENOMEM ? r : -EBADMSG;
    struct quota *job = owner->job;
    job->record_key = key;
    job->priority = recorded->has_priority ? recorded->priority : PRIORITY_UNSET;
    for (size_t i = 0; i < recorded->n_shares; i++)
        rule_take_share(broker, QUOTA_JOB, job, recorded->shares[i]);
    return 0;
}

static int recall_opening(struct client *client, const State__Process__Opening *recorded) {
    const struct memory *memory = memory_by_lasting_name(client->broker, recorded->memory);
    if (!memory)
        return 0;
    Wire__Kept__Buffer buffer = WIRE__KEPT__BUFFER__INIT, *list[] = {&buffer};
    buffer.id = recorded->buffer;
    buffer.memory = memory->index;
    buffer.segment_size = recorded->segment_size;
    Wire__Kept kept = WIRE__KEPT__INIT;
    kept.n_buffers = 1;
    kept.buffers = list;
    struct error ignored;
    return buffers_keep(client, &kept, &ignored);
}

/* Those that it has written, and the store has kept, count against its own limit. */
static int recall_buffers(struct client *client) {
    const struct identity *identity = client->payer.identity;
    int r = 0;
    MAP_FOR_EACH (struct buffer, buffer, &client->broker->buffers, id) {
        const struct identity *writer = buffer->payer.identity;
        if (r == 0 && buffer->segment && writer->token && writer->token == identity->token &&
            writer->uid == identity->uid)
            r = quota_add_payer(client->quota, &buffer->payer);
    }
    return r;
}

static int recall_process(struct broker *broker, uint64_t key, const State__Process *recorded) {
    static const struct page no_page;
    struct client *client;
    int r = add_absent(broker, recorded->identity, recorded->name, &client);
    if (!client)
        return r;
    client->record_key = key;
    client->page = &no_page;
    backup_set(client, min_u64(recorded->backup, BYTES_MAX));
    client->is_awaited = true;
    broker->recovery.awaited++;
    for (size_t i = 0; i < recorded->n_shares; i++) {
        const State__Share *share = recorded->shares[i];
        const struct memory *memory = rule_take_share(broker, QUOTA_CLIENT, client->quota, share);
        if (!memory || memory == broker_gpus(broker))
            continue;
        struct account *account = &client->accounts[memory->index];
        account->recorded = min_u64(share->held, BYTES_MAX);
        sleeper_set_asleep(account, min_u64(share->asleep, BYTES_MAX));
        account->credit = share->has_credit ? BYTES_MAX : 0;
    }
    r = recall_buffers(client);
    for (size_t i = 0; r == 0 && i < recorded->n_openings; i++)
        r = recall_opening(client, recorded->openings[i]);
    buffers_withdraw_drafts(client); /* its next session lists them anew */
    return r;
}

int broker_recall(struct broker *broker, const State__Entry *entry) {
    switch (entry->body_case) {
    case STATE__ENTRY__BODY_RULE:
        return rule_recall(broker, entry->rule);
    case STATE__ENTRY__BODY_EVENT:
        return event_recall(broker, entry->event);
    case STATE__ENTRY__BODY_JOB:
        return recall_job(broker, entry->key, entry->job);
    case STATE__ENTRY__BODY_PROCESS:
        return recall_process(broker, entry->key, entry->process);
    default:
        return 0; /* from a later release */
    }
}

static void bury_the_gone(struct broker *broker) {
    const struct broker_host *host = &broker->host;
    broker->recovery.looked_ms = broker->now_ms;
    LIST_FOR_EACH (struct client, client, &broker->recovery.absent, absent_link) {
        const enum presence presence =
            client->page || client->job
                ? host->look_for(host->context, client->payer.identity, client->page != NULL)
                : PRESENCE_GONE;
        if (presence == PRESENCE_GONE ||
            (presence == PRESENCE_UNKNOWN && broker->now_ms >= broker->started_ms + UNKNOWN_MS))
            broker_bury(client);
    }
}

/* Only now are all the limits and jobs there, which decide what is believed and who shares what. */
static void charge_absent(struct client *client) {
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        struct account *account = &client->accounts[i];
        orphans_recall(account, account->recorded);
        credit_set_holder(account, account->credit == BYTES_MAX);
    }
    list_remove(&client->changed_link);
}

void broker_recover(struct broker *broker, bool may_lack_some) {
    broker->recovery.may_lack_some = may_lack_some;
    broker->recovery.until_ms = broker->now_ms + RECOVERY_MS;
    bury_the_gone(broker);
    LIST_FOR_EACH (struct client, client, &broker->recovery.absent, absent_link)
        charge_absent(client);
    priorities_update(broker);
}

void recall_look_for_absent(struct broker *broker) {
    if (list_is_empty(&broker->recovery.absent) ||
        !is_due(broker, broker->recovery.looked_ms + LOOK_MS))
        return;
    bury_the_gone(broker);
    broker->has_changed = true;
}

void broker_stop_recording(struct broker *broker) {
    roster_write_changes(broker);
    broker->host.record = NULL;
}
