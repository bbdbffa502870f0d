#include "daemon/broker/memory/slot.h"

#include <errno.h>
#include <stdlib.h>

#include "common/log.h"
#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/segment.h"

enum { QUERY_INTERVAL_MS_MAX = 100 };

static void submit(struct memory *memory, struct slot *slot, enum work_kind kind) {
    slot->is_working = true;
    memory_submit(memory, &slot->work, kind, &slot->resource, 0);
}

static void delete_slot(struct slot *slot) {
    if (slot->account)
        slot->account->slots[slot->number - 1] = NULL;
    list_remove(&slot->link);
    free(slot);
}

static void send_slot(struct slot *slot, bool released) {
    Wire__Slot body = WIRE__SLOT__INIT;
    body.memory = slot->account->memory->index;
    body.slot = slot->number;
    if (!released)
        body.handle = (ProtobufCBinaryData){WIRE_HANDLE_BYTES, slot->resource.handle};
    client_send(slot->account->client,
                released ? &WIRE_MESSAGE(RELEASED, released, 0, &body)
                         : &WIRE_MESSAGE(SLOT, slot, slot->request_id, &body),
                -1);
}

void slot_open(struct account *account, unsigned number, uint64_t request_id) {
    struct slot *slot = account->slots[number - 1];
    if (slot && (slot->busy || slot->asked)) {
        client_refuse(account->client, request_id, -EBUSY, "the slot is in use");
        return;
    }
    if (!slot) {
        slot = malloc(sizeof *slot);
        if (!slot) {
            client_refuse(account->client, request_id, -ENOMEM, BROKER_NO_MEMORY);
            return;
        }
        *slot = (struct slot){.account = account, .number = number, .resource.descriptor = -1};
        list_init(&slot->segments);
        list_append(&account->memory->idle_slots, &slot->link);
        account->slots[number - 1] = slot;
        submit(account->memory, slot, WORK_CREATE_EVENT);
    }
    slot->request_id = request_id;
    slot->asked = !slot->created;
    if (slot->created)
        send_slot(slot, false);
}

void slot_start(struct slot *slot) {
    struct memory *memory = slot->account->memory;
    slot->busy = true;
    slot->busy_since_ms = slot->query_ms = memory->broker->now_ms;
    slot->session_serial = slot->account->client->session_serial;
    list_move(&memory->busy_slots, &slot->link);
}

void slots_poll(struct memory *memory) {
    LIST_FOR_EACH (struct slot, slot, &memory->busy_slots, link) {
        if (slot->is_working)
            continue;
        /* The longer a kernel has run, the less often it is asked about, unless somebody waits. */
        const uint64_t age_ms = slot->query_ms - slot->busy_since_ms;
        const uint64_t slowest_ms = list_is_empty(&memory->waiters) ? QUERY_INTERVAL_MS_MAX : 1;
        const uint64_t interval_ms = min_u64(1 + age_ms / 8, slowest_ms);
        if (is_due(memory->broker, slot->query_ms + interval_ms)) {
            slot->query_ms = memory->broker->now_ms;
            submit(memory, slot, WORK_QUERY_EVENT);
        }
    }
}

void slot_disown(struct memory *memory, struct slot *slot) {
    LIST_FOR_EACH (struct segment, segment, &slot->segments, place_link)
        segment_abandon(segment);
    slot->account = NULL;
    list_move(&memory->idle_slots, &slot->link);
    if (slot->is_working)
        return;
    if (slot->created)
        submit(memory, slot, WORK_DESTROY_EVENT);
    else
        delete_slot(slot);
}

static void finish_creation(struct slot *slot) {
    const bool asked = slot->asked;
    slot->asked = false;
    if (slot->created) {
        if (asked)
            send_slot(slot, false);
        return;
    }
    if (asked)
        client_refuse(slot->account->client, slot->request_id, slot->work.result,
                      slot->work.reason);
    delete_slot(slot);
}

static void finish_query(struct memory *memory, struct slot *slot) {
    const struct client *client = slot->account->client;
    if (slot->work.result < 0) {
        if (slot->work.result != -EAGAIN && !slot->failed) {
            slot->failed = true;
            log_error("%s: the fence of pid %u cannot be read (%s); %s stay pending",
                      memory->device->name, client->pid, slot->work.reason, BYTES(slot->bytes));
        }
        return;
    }
    /* A killed client's event may read as complete while its kernel runs on. So the answer counts
     * only if the client was still alive after it was given. */
    if (!page_owner_lives(client->page))
        return;

    LIST_FOR_EACH (struct segment, segment, &slot->segments, place_link)
        segment_cache(segment);
    slot->busy = slot->failed = false;
    slot->bytes = 0;
    list_move(&memory->idle_slots, &slot->link);
    if (slot->session_serial == client->session_serial)
        send_slot(slot, true);
}

void slot_work_done(struct memory *memory, struct work_item *work) {
    struct slot *slot = CONTAINER_OF(work, struct slot, work);
    slot->is_working = false;
    if (work->kind != WORK_QUERY_EVENT)
        slot->created = work->kind == WORK_CREATE_EVENT && work->result == 0;
    if (!slot->account)
        slot_disown(memory, slot);
    else if (work->kind == WORK_CREATE_EVENT)
        finish_creation(slot);
    else
        finish_query(memory, slot);
}
