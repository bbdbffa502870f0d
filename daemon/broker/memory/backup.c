#include "daemon/broker/memory/backup.h"

/* The last memory is the host's. */
static const struct memory *host_of(const struct broker *broker) {
    return &broker->memories[broker->memory_count - 1];
}

uint64_t backups_capacity(struct broker *broker) {
    const struct memory *host = host_of(broker);
    return amount_bytes(host->options.backup_capacity, host->device->total_bytes, 0);
}

uint64_t backups_room(struct broker *broker) {
    uint64_t asleep = 0;
    FOR_EACH_MEMORY (memory, broker)
        asleep += memory->sleep.asleep;
    return excess(backups_capacity(broker), asleep);
}

void backup_set(struct client *client, uint64_t bytes) {
    client->broker->sleep.backups += bytes - client->sleep.backup;
    client->sleep.backup = bytes;
    client_note_change(client);
}

static uint64_t most_for(const struct client *client) {
    struct broker *broker = client->broker;
    return client->sleep.backup + excess(backups_capacity(broker), broker->sleep.backups);
}

static void answer(struct client *client, uint64_t request_id, uint64_t wanted) {
    backup_set(client, min_u64(wanted, most_for(client)));
    Wire__Backup room = WIRE__BACKUP__INIT;
    room.bytes = client->sleep.backup;
    client_send(client, &WIRE_MESSAGE(BACKUP_ROOM, backup_room, request_id, &room), -1);
}

static uint64_t spare_of(const struct client *client) {
    uint64_t spare = client->sleep.backup;
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        const struct account *account = &client->accounts[i];
        spare = account->sleep.ask_id ? 0 : excess(spare, account_asleep(account));
    }
    return client->session && !client->listing ? spare : 0;
}

/* Returns whether anybody was asked. */
static bool shed(const struct client *asker, uint64_t bytes) {
    bool has_asked = false;
    Wire__Empty empty = WIRE__EMPTY__INIT;
    LIST_FOR_EACH (struct client, client, &asker->broker->clients, link) {
        const uint64_t spare = client != asker && bytes > 0 ? spare_of(client) : 0;
        if (spare > 0)
            client_send(client, &WIRE_MESSAGE(SHED_BACKUP, shed_backup, 0, &empty), -1);
        has_asked |= spare > 0;
        bytes = excess(bytes, spare);
    }
    return has_asked;
}

void backup_receive(struct client *client, uint64_t request_id, const Wire__Backup *backup) {
    struct broker *broker = client->broker;
    client->sleep.heard_ms = broker->now_ms;
    if (!request_id) {
        backup_set(client, min_u64(backup->bytes, client->listing ? backups_capacity(broker)
                                                                  : client->sleep.backup));
    } else if (backup->is_early || !list_is_empty(&client->sleep.wanted.link) ||
               !shed(client, excess(backup->bytes, most_for(client)))) {
        answer(client, request_id, backup->bytes);
    } else {
        client->sleep.wanted.request_id = request_id;
        client->sleep.wanted.bytes = backup->bytes;
        client->sleep.wanted.deadline_ms =
            broker->now_ms + host_of(broker)->options.answer_timeout_ms / 2;
        list_append(&broker->sleep.backup_askers, &client->sleep.wanted.link);
    }
}

void backups_advance(struct broker *broker) {
    LIST_FOR_EACH (struct client, client, &broker->sleep.backup_askers, sleep.wanted.link) {
        if (client->sleep.wanted.bytes > most_for(client) &&
            !is_due(broker, client->sleep.wanted.deadline_ms))
            continue;
        list_remove(&client->sleep.wanted.link);
        client->sleep.heard_ms = broker->now_ms;
        answer(client, client->sleep.wanted.request_id, client->sleep.wanted.bytes);
    }
}
