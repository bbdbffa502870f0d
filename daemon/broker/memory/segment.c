#include "daemon/broker/memory/segment.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/memory/cache.h"
#include "daemon/broker/memory/giveback.h"
#include "daemon/broker/quota/quota.h"

static void enter_state(struct segment *segment, enum segment_state state, struct account *holder) {
    struct memory *memory = segment->memory;
    segment->state = state;
    segment->since_ms = memory->broker->now_ms;
    segment->holder = holder;
    memory->bytes[state] += segment->size;
    list_append(&memory->segments[state], &segment->state_link);
    if (holder) {
        *(state == SEGMENT_LEASED ? &holder->leased : &holder->pending) += segment->size;
        holder->segment_count++;
        holder->client->payer.user->segment_count += segment->resource.descriptor >= 0;
        payer_charge(&holder->client->payer, memory, segment->size);
    }
}

static void leave_state(struct segment *segment) {
    struct account *holder = segment->holder;
    segment->memory->broker->has_changed = true;
    segment->memory->bytes[segment->state] -= segment->size;
    list_remove(&segment->state_link);
    list_remove(&segment->place_link);
    if (holder) {
        *(segment->state == SEGMENT_LEASED ? &holder->leased : &holder->pending) -= segment->size;
        holder->segment_count--;
        holder->client->payer.user->segment_count -= segment->resource.descriptor >= 0;
        payer_refund(&holder->client->payer, segment->memory, segment->size);
        client_note_change(holder->client);
    }
}

static void change_state(struct segment *segment, enum segment_state state,
                         struct account *holder) {
    leave_state(segment);
    enter_state(segment, state, holder);
}

static struct segment *new_segment(struct memory *memory, uint64_t size,
                                   Wire__Transport transport) {
    struct segment *segment = malloc(sizeof *segment);
    if (!segment)
        return NULL;
    *segment = (struct segment){
        .memory = memory, .size = size, .resource = {.transport = transport, .descriptor = -1}};
    list_init(&segment->place_link);
    list_init(&segment->left_link);
    list_init(&segment->imports);
    map_insert(&memory->broker->segments, &segment->id, ++memory->broker->serial);
    memory->reserved += size;
    memory->segment_count++;
    memory->broker->has_changed = true;
    enter_state(segment, SEGMENT_ALLOCATING, NULL);
    return segment;
}

struct segment *segment_allocate(const struct waiter *waiter) {
    struct memory *memory = waiter->account->memory;
    const struct identity *user = waiter->payer->identity;
    const uint64_t size = waiter->size;
    struct segment *segment = new_segment(memory, size, waiter->transport);
    if (!segment)
        return NULL;
    segment->domain = domain_share(user);
    segment->resource.is_for_buffer = waiter->buffer != NULL;
    if (waiter->buffer && waiter->buffer->original)
        segment->resource.original = &waiter->buffer->original->segment->resource;
    memory->has_had_strangers |= !user->is_like_daemon;
    if (segment_is_local(segment))
        memory->local += size;
    else
        memory_submit(memory, &segment->work, WORK_ALLOCATE, &segment->resource, size);
    return segment;
}

struct segment *segment_adopt(struct memory *memory, uint64_t size, int descriptor) {
    struct segment *segment = new_segment(memory, size, buffer_transport(memory->device));
    if (segment) {
        segment->resource.descriptor = descriptor;
        memory->has_had_strangers = true;
        /* It comes back even if the capacity has been lowered. */
        memory->overhang = excess(memory->reserved, memory->capacity);
        memory->counts.peak_reserved = max_u64(memory->counts.peak_reserved, memory->reserved);
    }
    return segment;
}

void segment_publish(struct segment *segment) {
    change_state(segment, SEGMENT_PUBLISHED, NULL);
}

struct segment *segment_by_id(struct broker *broker, uint64_t id) {
    return MAP_FIND(&broker->segments, id, struct segment, id);
}

void segment_delete(struct segment *segment) {
    assert(list_is_empty(&segment->imports));
    leave_state(segment);
    list_remove(&segment->left_link);
    segment->memory->reserved -= segment->size;
    segment->memory->local -= segment_is_local(segment) ? segment->size : 0;
    segment->memory->segment_count--;
    map_remove(&segment->memory->broker->segments, &segment->id);
    domain_drop(segment->domain);
    free(segment);
}

int segment_lease(struct segment *segment, struct account *account) {
    assert(segment->state == SEGMENT_CACHED && !segment->tainted);
    struct import *import = import_find(segment, account);
    if (!import) {
        import = malloc(sizeof *import);
        if (!import)
            return -ENOMEM;
        *import = (struct import){.segment = segment, .account = account};
        list_append(&segment->imports, &import->segment_link);
        list_append(&account->imports, &import->account_link);
        list_init(&import->unused_link);
    }
    assert(!import->closing);
    list_remove(&import->unused_link);
    list_remove(&segment->left_link);
    change_state(segment, SEGMENT_LEASED, account);
    list_append(&account->leases, &segment->place_link);
    return 0;
}

/* Takes a new local segment off the end of a cached one. */
static struct segment *split(struct segment *segment, uint64_t size) {
    struct segment *page = new_segment(segment->memory, size, WIRE__TRANSPORT__TRANSPORT_LOCAL);
    if (page) {
        segment->size -= size;
        segment->memory->bytes[SEGMENT_CACHED] -= size;
        segment->memory->reserved -= size;
        segment_cache(page);
    }
    return page;
}

int segment_lease_as_pages(struct segment *segment, struct account *account, uint64_t page_size) {
    struct broker *broker = segment->memory->broker;
    assert(segment_is_local(segment) && segment->id.key == broker->serial);
    int r = 0;
    while (r == 0 && segment->size > page_size) {
        struct segment *page = split(segment, page_size);
        if (page)
            page->domain = domain_share(account->client->payer.identity);
        r = page ? segment_lease(page, account) : -ENOMEM;
    }
    if (r == 0 && (r = segment_lease(segment, account)) == 0)
        return 0;
    for (uint64_t id = broker->serial; id > segment->id.key; id--) {
        struct segment *page = segment_by_id(broker, id);
        struct import *import = import_find(page, account);
        if (import)
            import_clear(import);
        else
            segment_retire(page);
    }
    return r;
}

void segment_await(struct segment *segment, struct slot *slot) {
    assert(segment->state == SEGMENT_LEASED && segment->holder == slot->account);
    change_state(segment, SEGMENT_PENDING, slot->account);
    list_append(&slot->segments, &segment->place_link);
    slot->bytes += segment->size;
}

void segment_cache(struct segment *segment) {
    assert(!segment->tainted);
    struct import *import = segment->holder ? import_find(segment, segment->holder) : NULL;
    change_state(segment, SEGMENT_CACHED, NULL);
    cache_insert(segment);
    if (import && !import->closing) {
        import->unused_since_ms = segment->since_ms;
        list_append(&segment->memory->unused_imports, &import->unused_link);
    }
}

static void free_unless_imported(struct segment *segment) {
    if (segment->state != SEGMENT_RETIRING || !list_is_empty(&segment->imports))
        return;
    if (segment_is_local(segment)) {
        segment->memory->counts.freed_bytes += segment->size;
        segment_delete(segment);
        return;
    }
    change_state(segment, SEGMENT_FREEING, NULL);
    memory_submit(segment->memory, &segment->work, WORK_FREE, &segment->resource, segment->size);
}

void segment_retire(struct segment *segment) {
    change_state(segment, SEGMENT_RETIRING, NULL);
    LIST_FOR_EACH (struct import, import, &segment->imports, segment_link)
        import_close(import);
    free_unless_imported(segment);
}

void segment_abandon(struct segment *segment) {
    segment->tainted = true;
    segment_note_left(segment, segment->holder, true);
    segment_retire(segment);
}

bool segment_is_pinned(const struct segment *segment) {
    LIST_FOR_EACH (struct import, import, &segment->imports, segment_link)
        if (account_cannot_unmap(import->account))
            return true;
    return false;
}

struct import *import_find(const struct segment *segment, const struct account *account) {
    LIST_FOR_EACH (struct import, import, &segment->imports, segment_link)
        if (import->account == account)
            return import;
    return NULL;
}

struct import *import_by_id(struct client *client, uint64_t id) {
    const struct segment *segment = segment_by_id(client->broker, id);
    return segment ? import_find(segment, &client->accounts[segment->memory->index]) : NULL;
}

void import_close(struct import *import) {
    struct account *account = import->account;
    if (import->closing)
        return;
    import->closing = true;
    list_remove(&import->unused_link);
    if (account->unmaps_owed++ == 0)
        account->unmap_progress_ms = account->memory->broker->now_ms;
    account_update_owing(account);

    /* A client closes what it has from an earlier session without being asked. */
    if (!account->client->listing) {
        Wire__Unmap unmap = WIRE__UNMAP__INIT;
        unmap.n_segments = 1;
        unmap.segments = &import->segment->id.key;
        client_send(account->client, &WIRE_MESSAGE(UNMAP, unmap, 0, &unmap), -1);
    }
}

void import_clear(struct import *import) {
    struct segment *segment = import->segment;
    struct account *account = import->account;
    if (import->closing) {
        account->unmaps_owed--;
        account->unmap_progress_ms = account->memory->broker->now_ms;
        account->unmap_overdue = false;
        account_update_owing(account);
    }
    list_remove(&import->segment_link);
    list_remove(&import->account_link);
    list_remove(&import->unused_link);
    free(import);

    /* A holder that closes a segment has sent no fence for it. */
    if (segment->state == SEGMENT_LEASED && segment->holder == account)
        segment_abandon(segment);
    else
        free_unless_imported(segment);
}
