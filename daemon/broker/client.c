/* A client's life: its sessions, the messages that it sends, and its death. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/text.h"
#include "daemon/broker/books.h"

struct client *broker_add_client(struct broker *broker, uint32_t pid, const char *name,
                                 void *process) {
    struct client *client =
        calloc(1, sizeof *client + broker->memory_count * sizeof client->accounts[0]);
    if (!client)
        return NULL;
    client->broker = broker;
    client->pid = pid;
    client->process = process;
    text_clean(client->name, sizeof client->name, name);
    list_append(&broker->clients, &client->link);
    list_init(&client->detached_link);
    for (unsigned i = 0; i < broker->memory_count; i++) {
        struct account *account = &client->accounts[i];
        account->client = client;
        account->memory = &broker->memories[i];
        list_init(&account->memory_link);
        list_init(&account->leases);
        list_init(&account->marks);
        list_init(&account->owing_link);
    }
    return client;
}

static void forget_orphan(struct client *client, struct orphan *orphan) {
    orphan->account->orphaned -= orphan->size;
    orphan->account->memory->orphaned -= orphan->size;
    map_remove(&client->orphans, &orphan->key);
    free(orphan);
}

static void forget_orphans(struct client *client) {
    MAP_FOR_EACH (struct orphan, orphan, &client->orphans, key)
        forget_orphan(client, orphan);
    map_clear(&client->orphans);
}

static void welcome(const struct client *client, int page_descriptor) {
    const struct broker *broker = client->broker;
    Wire__Memory memories[DEVICES_MAX], *list[DEVICES_MAX];
    for (unsigned i = 0; i < broker->memory_count; i++) {
        const struct memory *memory = &broker->memories[i];
        list[i] = &memories[i];
        wire__memory__init(list[i]);
        memories[i].kind = memory->device->backend->kind;
        memories[i].name = (char *)memory->device->name;
        memories[i].uuid = (ProtobufCBinaryData){WIRE_UUID_BYTES, (uint8_t *)memory->device->uuid};
        memories[i].capacity = memory->capacity;
        memories[i].lease_timeout_ms = memory->options.lease_timeout_ms;
    }
    Wire__Welcome body = WIRE__WELCOME__INIT;
    body.version = WIRE_VERSION;
    body.instance = broker->instance;
    body.n_memories = broker->memory_count;
    body.memories = list;
    body.no_gpu_reason = (char *)broker->no_gpu_reason;
    Wire__Message message = WIRE_MESSAGE(WELCOME, welcome, 0, &body);
    message.has_fd = page_descriptor >= 0;
    client_send(client, &message, page_descriptor);
}

void broker_begin_session(struct client *client, void *session, const struct page *page,
                          int page_descriptor) {
    client->session = session;
    client->session_serial++;
    client->page = page;
    client->listing = page != NULL;
    client->died_ms = 0;
    list_remove(&client->detached_link);
    forget_orphans(client); /* it is about to list them again */
    for (unsigned i = 0; i < client->broker->memory_count; i++)
        LIST_FOR_EACH (struct mark, mark, &client->accounts[i].marks, account_link)
            mark->kept = false;
    welcome(client, page_descriptor);
}

void broker_end_session(struct client *client) {
    if (!client->session)
        return;
    client->session = NULL;
    leases_cancel(client);
    trim_cancel(client);
    list_append(&client->broker->detached, &client->detached_link);
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        struct account *account = &client->accounts[i];
        reclaim_finish(account);
        for (unsigned s = 0; s < WIRE_SLOTS_MAX; s++)
            if (account->slots[s])
                account->slots[s]->asked = false;
        /* It will close all that it does not hold, and must not be granted those meanwhile. */
        LIST_FOR_EACH (struct mark, mark, &account->marks, account_link)
            if (mark->segment->state != SEGMENT_LEASED || mark->segment->holder != account)
                mark_close(mark);
    }
}

void broker_bury(struct client *client) {
    broker_end_session(client);
    forget_orphans(client);
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        struct account *account = &client->accounts[i];
        /* Nothing proves that its kernels have stopped, so what it held is never recached. */
        LIST_FOR_EACH (struct mark, mark, &account->marks, account_link)
            mark_clear(mark);
        for (unsigned s = 0; s < WIRE_SLOTS_MAX; s++)
            if (account->slots[s])
                slot_disown(account->memory, account->slots[s]);
        list_remove(&account->memory_link);
        list_remove(&account->owing_link);
    }
    list_remove(&client->link);
    list_remove(&client->detached_link);
    client->broker->host.forget(client->process);
    free(client);
}

/* ---- Messages ---- */

static struct account *account_in(struct client *client, uint32_t memory, struct error *error) {
    if (memory < client->broker->memory_count)
        return &client->accounts[memory];
    error_set(error, 0, "there is no memory %u", memory);
    return NULL;
}

static struct segment *segment_by_id(struct client *client, uint64_t id) {
    return MAP_FIND(&client->broker->segments, id, struct segment, id);
}

static struct mark *mark_by_id(struct client *client, uint64_t id) {
    const struct segment *segment = segment_by_id(client, id);
    return segment ? mark_find(segment, &client->accounts[segment->memory->index]) : NULL;
}

static bool is_segment_size(uint64_t size) {
    return size > 0 && size <= BYTES_MAX && size % SEGMENT_UNIT == 0;
}

static struct orphan *orphan_by_id(struct client *client, uint64_t instance, uint64_t id) {
    return MAP_FIND(&client->orphans, instance + id, struct orphan, key);
}

static int keep_orphan(struct client *client, const Wire__Kept__Segment *kept,
                       struct error *error) {
    struct account *account = account_in(client, kept->memory, error);
    if (!account)
        return -EBADMSG;
    if (!is_segment_size(kept->size) || account->memory->orphaned + kept->size > BYTES_MAX ||
        client->orphans.count >= CLIENT_SEGMENTS_MAX ||
        orphan_by_id(client, kept->instance, kept->segment))
        return error_set(error, -EBADMSG, "it lists segments that it cannot have");
    struct orphan *orphan = malloc(sizeof *orphan);
    if (!orphan)
        return -ENOMEM;
    *orphan = (struct orphan){.account = account, .size = kept->size};
    map_insert(&client->orphans, &orphan->key, kept->instance + kept->segment);
    account->orphaned += kept->size;
    account->memory->orphaned += kept->size;
    return 0;
}

/* All of the list's, or none. */
static int keep_orphans(struct client *client, const Wire__Kept *kept, struct error *error) {
    const uint64_t ours = client->broker->instance;
    for (size_t i = 0; i < kept->n_segments; i++) {
        const int r =
            kept->segments[i]->instance == ours ? 0 : keep_orphan(client, kept->segments[i], error);
        if (r == 0)
            continue;
        for (size_t j = 0; j < i; j++) {
            const Wire__Kept__Segment *segment = kept->segments[j];
            if (segment->instance != ours)
                forget_orphan(client, orphan_by_id(client, segment->instance, segment->segment));
        }
        return r;
    }
    return 0;
}

static int on_kept(struct client *client, const Wire__Kept *kept, struct error *error) {
    const int r = keep_orphans(client, kept, error);
    if (r < 0)
        return r;
    for (size_t i = 0; i < kept->n_segments; i++) {
        const Wire__Kept__Segment *segment = kept->segments[i];
        struct mark *mark = mark_by_id(client, segment->segment);
        if (segment->instance != client->broker->instance)
            account_activate(&client->accounts[segment->memory]);
        else if (mark)
            mark->kept = true;
    }
    if (kept->more)
        return 0;
    for (unsigned i = 0; i < client->broker->memory_count; i++)
        LIST_FOR_EACH (struct mark, mark, &client->accounts[i].marks, account_link)
            if (!mark->kept)
                mark_clear(mark);
    client->listing = false;
    return 0;
}

static int on_lease(struct client *client, uint64_t id, const Wire__Lease *lease,
                    struct error *error) {
    struct account *account = account_in(client, lease->memory, error);
    if (!account)
        return -EBADMSG;
    if (!is_segment_size(lease->size) || lease->min_size > lease->size ||
        lease->min_size % SEGMENT_UNIT)
        return error_set(error, -EBADMSG,
                         "%" PRIu64 " bytes (at least %" PRIu64 ") is no segment size", lease->size,
                         lease->min_size);
    return lease_request(account, id, lease);
}

static int compare_ids(const void *a, const void *b) {
    const uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static int check_release(struct account *account, const Wire__Release *release,
                         struct error *error) {
    if (release->slot) {
        const struct slot *slot =
            release->slot <= WIRE_SLOTS_MAX ? account->slots[release->slot - 1] : NULL;
        if (!slot || !slot->created || slot->busy)
            return error_set(error, -EBADMSG, "slot %u is not open, or is busy", release->slot);
    }
    if (release->n_segments > 1)
        qsort(release->segments, release->n_segments, sizeof release->segments[0], compare_ids);
    for (size_t i = 0; i < release->n_segments; i++) {
        const uint64_t id = release->segments[i];
        const struct segment *segment = segment_by_id(account->client, id);
        if (!segment || segment->state != SEGMENT_LEASED || segment->holder != account ||
            (i > 0 && id == release->segments[i - 1]))
            return error_set(error, -EBADMSG,
                             "it releases segment %" PRIu64 ", which it does not hold", id);
    }
    return 0;
}

static int on_release(struct client *client, const Wire__Release *release, struct error *error) {
    struct account *account = account_in(client, release->memory, error);
    if (!account || check_release(account, release, error) < 0)
        return -EBADMSG;
    struct slot *slot = release->slot ? account->slots[release->slot - 1] : NULL;
    for (size_t i = 0; i < release->n_segments; i++) {
        struct segment *segment = segment_by_id(client, release->segments[i]);
        account->reclaim_yield += segment->size;
        if (slot)
            segment_await(segment, slot);
        else
            segment_cache(segment);
    }
    if (slot)
        slot_start(slot);
    return 0;
}

static int on_reclaimed(struct client *client, uint64_t id, struct error *error) {
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        if (id && client->accounts[i].reclaim_id == id) {
            reclaim_finish(&client->accounts[i]);
            return 0;
        }
    }
    return error_set(error, -EBADMSG, "it answers a reclaim that was not asked");
}

/* One for a segment that has no mark is harmless: an unasked one may have crossed our UNMAP. */
static void on_unmapped(struct client *client, const Wire__Unmapped *unmapped) {
    if (unmapped->instance == client->broker->instance) {
        struct mark *mark = mark_by_id(client, unmapped->segment);
        if (mark && mark->segment->holder == mark->account)
            mark->account->reclaim_yield += mark->segment->size;
        if (mark)
            mark_clear(mark);
        return;
    }
    struct orphan *orphan = orphan_by_id(client, unmapped->instance, unmapped->segment);
    if (orphan) {
        orphan->account->reclaim_yield += orphan->size;
        forget_orphan(client, orphan);
    }
}

static int on_open_slot(struct client *client, uint64_t id, const Wire__Slot *slot,
                        struct error *error) {
    struct account *account = account_in(client, slot->memory, error);
    if (!account)
        return -EBADMSG;
    if (slot->slot < 1 || slot->slot > WIRE_SLOTS_MAX ||
        account->memory->device->backend->kind != WIRE__KIND__KIND_CUDA)
        return error_set(error, -EBADMSG, "%s has no slot %u", account->memory->device->name,
                         slot->slot);
    slot_open(account, slot->slot, id);
    return 0;
}

static int on_holder_message(struct client *client, const Wire__Message *message,
                             struct error *error) {
    if (!client->page || client->listing != (message->body_case == WIRE__MESSAGE__BODY_KEPT))
        return error_set(error, -EBADMSG, "message %u is out of turn",
                         (unsigned)message->body_case);
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_KEPT:
        return on_kept(client, message->kept, error);
    case WIRE__MESSAGE__BODY_LEASE:
        return on_lease(client, message->id, message->lease, error);
    case WIRE__MESSAGE__BODY_RELEASE:
        return on_release(client, message->release, error);
    case WIRE__MESSAGE__BODY_RECLAIMED:
        return on_reclaimed(client, message->id, error);
    case WIRE__MESSAGE__BODY_UNMAPPED:
        on_unmapped(client, message->unmapped);
        return 0;
    case WIRE__MESSAGE__BODY_OPEN_SLOT:
        return on_open_slot(client, message->id, message->open_slot, error);
    default:
        return error_set(error, -EBADMSG, "message %u is not a request",
                         (unsigned)message->body_case);
    }
}

int broker_receive(struct client *client, const Wire__Message *message, struct error *error) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    int r = 0;
    if (message->body_case == WIRE__MESSAGE__BODY_PING)
        client_send(client, &WIRE_MESSAGE(PONG, pong, message->id, &empty), -1);
    else if (message->body_case == WIRE__MESSAGE__BODY_GET_STATS)
        r = report_stats(client, message->id);
    else if (message->body_case == WIRE__MESSAGE__BODY_TRIM)
        r = trim_request(client, message->id, message->trim);
    else if (message->body_case == WIRE__MESSAGE__BODY__NOT_SET &&
             message->id) /* a later release's request */
        client_refuse(client, message->id, -EOPNOTSUPP,
                      "this daemon does not know the request; upgrade it");
    else
        r = on_holder_message(client, message, error);
    return r == -ENOMEM ? error_set(error, r, "the daemon is out of host memory") : r;
}
