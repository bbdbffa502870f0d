#include "daemon/broker/requests/client.h"

#include <stdlib.h>

#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/credit.h"
#include "daemon/broker/memory/giveback.h"
#include "daemon/broker/memory/kept.h"
#include "daemon/broker/memory/roster.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/quota/priority.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/requests/job.h"
#include "daemon/broker/requests/survey.h"
#include "daemon/broker/requests/trim.h"
#include "daemon/broker/schedule/naming.h"
#include "daemon/broker/schedule/reclaim.h"
#include "daemon/broker/schedule/shrink.h"
#include "daemon/broker/schedule/waiter.h"

struct client *client_new(struct broker *broker, struct identity *identity, const char *name) {
    struct client *client =
        calloc(1, sizeof *client + broker->memory_count * sizeof client->accounts[0]);
    if (!client)
        return NULL;
    client->payer.is_client = true;
    client->quota = quota_new(broker, QUOTA_CLIENT, identity->pid, NULL);
    if (!client->quota || payer_open(&client->payer, broker, identity, client->quota) < 0) {
        if (client->quota)
            quota_tidy(client->quota);
        free(client);
        return NULL;
    }
    client->broker = broker;
    client->pid = identity->pid;
    client->priority = payer_priority(&client->payer);
    text_clean(client->name, sizeof client->name, name);
    client->cgroup = text_cleaned(identity->cgroup);
    list_append(&broker->clients, &client->link);
    list_init(&client->changed_link);
    list_init(&client->absent_link);
    list_init(&client->detached_link);
    list_init(&client->stats.link);
    list_init(&client->sleep.wanted.link);
    list_init(&client->sleep.command.link);
    list_init(&client->survey.asker_link);
    for (unsigned i = 0; i < broker->memory_count; i++) {
        struct account *account = &client->accounts[i];
        account->client = client;
        account->memory = &broker->memories[i];
        account->unlisted.account = account;
        account->credit = LIMIT_NONE;
        list_init(&account->memory_link);
        list_init(&account->leases);
        list_init(&account->imports);
        list_init(&account->left);
        list_init(&account->owing_link);
        list_init(&account->sleep.link);
    }
    return client;
}

static struct client *find_absent(struct broker *broker, const struct identity *identity) {
    LIST_FOR_EACH (struct client, client, &broker->recovery.absent, absent_link) {
        const struct identity *recalled = client->payer.identity;
        if (client->page && recalled->token == identity->token && recalled->uid == identity->uid &&
            (recalled->pid == identity->pid || !recalled->start_time))
            return client;
    }
    return NULL;
}

struct client *broker_add_client(struct broker *broker, struct identity *identity, const char *name,
                                 void *process) {
    struct client *client = process ? find_absent(broker, identity) : NULL;
    if (client) {
        /* It stays a member of what it was; only its rights are those of today. */
        identity_drop(client->payer.identity);
        client->payer.identity = identity_share(identity);
        client->quota->id = client->pid = identity->pid;
        list_remove(&client->absent_link);
    } else {
        client = client_new(broker, identity, name);
        broker->recovery.may_lack_some |= process && identity->is_returning;
    }
    if (client)
        client->process = process;
    return client;
}

unsigned client_transports(const struct client *client, const struct device *device) {
    return device->transports &
           ~(client->payer.identity->is_like_daemon ? 0U : WIRE__TRANSPORT__TRANSPORT_IPC);
}

static const char *transport_note(const struct client *client, const struct device *device) {
    if (*device->transport_note || client_transports(client, device) == device->transports)
        return device->transport_note;
    return "cudaIpc works only within the daemon's own user and PID namespace";
}

static void welcome(struct client *client, int page_descriptor) {
    const struct broker *broker = client->broker;
    Wire__Memory memories[DEVICES_MAX], *list[DEVICES_MAX];
    char *nodes[DEVICES_MAX][DEVICE_NODES_MAX];
    for (unsigned i = 0; i < broker->memory_count; i++) {
        const struct memory *memory = &broker->memories[i];
        list[i] = &memories[i];
        wire__memory__init(list[i]);
        memories[i].kind = memory->device->kind;
        memories[i].name = (char *)memory->device->name;
        memories[i].uuid = (ProtobufCBinaryData){WIRE_UUID_BYTES, (uint8_t *)memory->device->uuid};
        memories[i].capacity = memory->capacity;
        memories[i].lease_timeout_ms = memory->options.lease_timeout_ms;
        memories[i].transports = client_transports(client, memory->device);
        memories[i].transport_note = (char *)transport_note(client, memory->device);
        memories[i].device_nodes = nodes[i];
        admission_begin(&client->accounts[i], &memories[i]);
    }
    Wire__Welcome body = WIRE__WELCOME__INIT;
    body.version = WIRE_VERSION;
    body.instance = broker->instance;
    body.n_memories = broker->memory_count;
    body.memories = list;
    body.counts_pages = body.has_sleep = body.has_shrink = true;
    body.no_gpu_reason = (char *)broker->no_gpu_reason;
    struct credit_list credits;
    if (client->page) {
        credits_begin(client, &credits);
        body.credits = &credits.body;
        roster_write(client);
    }
    Wire__Message message = WIRE_MESSAGE(WELCOME, welcome, 0, &body);
    message.has_fd = page_descriptor >= 0;
    client_send(client, &message, page_descriptor);
}

void broker_begin_session(struct client *client, void *session, const struct page *page,
                          int page_descriptor) {
    client->session = session;
    client->session_serial++;
    client->session_began_ms = client->broker->now_ms;
    client->page = page;
    client->listing = page != NULL;
    client->died_ms = 0;
    list_remove(&client->detached_link);
    orphans_unlist(client);
    for (unsigned i = 0; i < client->broker->memory_count; i++)
        LIST_FOR_EACH (struct import, import, &client->accounts[i].imports, account_link)
            import->kept = false;
    welcome(client, page_descriptor);
}

void broker_end_session(struct client *client) {
    if (!client->session)
        return;
    client->session = NULL;
    waiters_cancel(client, 0);
    naming_cancel(client, 0);
    buffers_withdraw_drafts(client);
    job_disown(client);
    trim_cancel(client);
    survey_end_session(client);
    sleepers_end_session(client);
    shrink_end_session(client);
    list_remove(&client->stats.link);
    list_append(&client->broker->detached, &client->detached_link);
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        struct account *account = &client->accounts[i];
        reclaim_finish(account, 0);
        give_back_cancel(account);
        for (unsigned s = 0; s < WIRE_SLOTS_MAX; s++)
            if (account->slots[s])
                account->slots[s]->asked = false;
        /* It will close all that it does not hold, and must not be granted those meanwhile. */
        LIST_FOR_EACH (struct import, import, &account->imports, account_link)
            if (import->segment->state != SEGMENT_LEASED || import->segment->holder != account)
                import_close(import);
    }
}

void broker_bury(struct client *client) {
    broker_end_session(client);
    job_disown(client); /* of one that was absent */
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        account_abandon(&client->accounts[i]);
        credit_set_holder(&client->accounts[i], false);
    }
    orphans_forget(client);
    sleepers_forget(client);
    buffers_close(client, true);
    credits_pass_on(client);
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        list_remove(&client->accounts[i].memory_link);
        list_remove(&client->accounts[i].owing_link);
    }
    payer_close(&client->payer);
    broker_erase(client->broker, JOURNAL_ROSTER, client->record_key);
    list_remove(&client->changed_link);
    list_remove(&client->absent_link);
    list_remove(&client->link);
    list_remove(&client->detached_link);
    client->broker->host.forget(client->process);
    free(client);
}
