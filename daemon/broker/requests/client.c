#include "daemon/broker/requests/client.h"

#include <stdlib.h>

#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/giveback.h"
#include "daemon/broker/memory/kept.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/requests/limit.h"
#include "daemon/broker/requests/survey.h"
#include "daemon/broker/requests/trim.h"
#include "daemon/broker/schedule/naming.h"
#include "daemon/broker/schedule/reclaim.h"
#include "daemon/broker/schedule/waiter.h"

struct client *broker_add_client(struct broker *broker, struct identity *identity, const char *name,
                                 void *process) {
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
    client->process = process;
    text_clean(client->name, sizeof client->name, name);
    client->cgroup = text_cleaned(identity->cgroup);
    list_append(&broker->clients, &client->link);
    list_init(&client->detached_link);
    list_init(&client->survey.asker_link);
    for (unsigned i = 0; i < broker->memory_count; i++) {
        struct account *account = &client->accounts[i];
        account->client = client;
        account->memory = &broker->memories[i];
        list_init(&account->memory_link);
        list_init(&account->leases);
        list_init(&account->imports);
        list_init(&account->left);
        list_init(&account->owing_link);
    }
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
    body.counts_pages = true;
    body.no_gpu_reason = (char *)broker->no_gpu_reason;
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
    orphans_forget(client); /* it is about to list them again */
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
    limit_end_job(client);
    trim_cancel(client);
    survey_end_session(client);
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
    for (unsigned i = 0; i < client->broker->memory_count; i++)
        account_abandon(&client->accounts[i]);
    orphans_forget(client);
    buffers_close(client, true);
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        list_remove(&client->accounts[i].memory_link);
        list_remove(&client->accounts[i].owing_link);
    }
    payer_close(&client->payer);
    list_remove(&client->link);
    list_remove(&client->detached_link);
    client->broker->host.forget(client->process);
    free(client);
}
