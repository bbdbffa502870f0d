/* The rig's clients. What they send arrives at once; what they are sent waits until they read. */
#include <string.h>

#include "tests/unit/rig.h"

struct view *peer_view(struct peer *peer, const struct chunk *chunk) {
    return &peer->views[chunk - rig.chunks];
}

void peer_send(struct peer *peer, const Wire__Message *message) {
    struct error error;
    if (broker_receive(peer->client, message, &error) < 0)
        test_abandon(error.text, __FILE__, __LINE__);
}

void peer_set_use(struct peer *peer, struct chunk *chunk, enum use use) {
    struct page_counters *counters = &peer->page.counters[0];
    struct view *view = peer_view(peer, chunk);
    counters->busy += (use == LIVE ? chunk->size : 0) - (view->use == LIVE ? chunk->size : 0);
    counters->live = counters->busy / 2;
    counters->requested = counters->busy / 4;
    view->use = use;
    view->is_old &= use != CLOSED;
    if (chunk->user == peer && (use == CLOSED || use == SPARE))
        chunk->user = NULL;
}

/* ---- Sessions ---- */

void peer_connect(struct peer *peer) {
    peer->connected = true;
    broker_begin_session(peer->client, peer, &peer->page, -1);
    if (!peer->lacks_gpu)
        rig_show_gpu(peer->client);
    Wire__Kept__Segment segment = WIRE__KEPT__SEGMENT__INIT, *list = &segment;
    Wire__Kept kept = WIRE__KEPT__INIT;
    kept.segments = &list;
    kept.n_segments = 1;
    kept.more = true;
    segment.instance = RIG_INSTANCE;
    for (size_t i = 0; i < CHUNKS_MAX; i++) {
        segment.segment = rig.chunks[i].id;
        if (peer->views[i].use != CLOSED)
            peer_send(peer, &WIRE_MESSAGE(KEPT, kept, 0, &kept));
    }
    kept.n_segments = 0;
    kept.more = false;
    peer_send(peer, &WIRE_MESSAGE(KEPT, kept, 0, &kept));

    Wire__Slot slot = WIRE__SLOT__INIT;
    for (slot.slot = 1; peer->has_ipc && slot.slot <= PEER_SLOTS; slot.slot++)
        peer_send(peer, &WIRE_MESSAGE(OPEN_SLOT, open_slot, 0, &slot));
}

struct peer *peer_join(unsigned memory) {
    return peer_join_as(memory, (struct who){0});
}

struct peer *peer_join_as(unsigned memory, struct who who) {
    struct peer *peer = rig.peers;
    while (peer < rig.peers + PEERS_MAX && peer->client)
        peer++;
    REQUIRE(peer < rig.peers + PEERS_MAX);
    memset(peer, 0, sizeof *peer);
    peer->pid = 100 + (uint32_t)(peer - rig.peers);
    peer->memory = memory;
    peer->has_ipc = memory == GPU && who.uid == 0 && who.pid_namespace == 0;
    peer->lacks_gpu = who.lacks_gpu;
    peer->alive = true;
    peer->page.life.__data.__lock = (int)peer->pid;
    peer->page.counters_used = 1;
    peer->page.counters[0].memory = memory + 1;
    peer->client = rig_add_client(peer->pid, who, "job", peer);
    peer_connect(peer);
    return peer;
}

void peer_disconnect(struct peer *peer) {
    broker_end_session(peer->client);
    peer->connected = false;
    peer->unread = 0;
    memset(peer->asks, 0, sizeof peer->asks);
    memset(peer->slots, 0, sizeof peer->slots);
    for (size_t i = 0; i < CHUNKS_MAX; i++) {
        peer->views[i].is_old = peer->views[i].use != CLOSED;
        if (rig.chunks[i].user == peer && !peer->views[i].is_old) /* its grant is lost */
            rig.chunks[i].user = NULL;
    }
}

void peer_kill(struct peer *peer) {
    static struct peer ghost; /* the place of a buried peer is used again */
    peer->alive = false;
    peer->page.life.__data.__lock = FUTEX_OWNER_DIED;
    memset(peer->views, 0, sizeof peer->views);
    for (size_t i = 0; i < CHUNKS_MAX; i++) {
        if (rig.chunks[i].user == peer)
            rig.chunks[i].user = NULL;
        if (rig.chunks[i].kernel == peer)
            rig.chunks[i].kernel = &ghost;
        if (rig.events[i].owner == peer)
            rig.events[i].owner = NULL;
    }
}

void peer_bury(struct peer *peer) {
    peer_kill(peer);
    peer_disconnect(peer);
    broker_bury(peer->client);
}

/* ---- Letting go ---- */

bool peer_release(struct peer *peer, struct chunk *chunk) {
    Wire__Release release = WIRE__RELEASE__INIT;
    release.memory = peer->memory;
    release.n_segments = 1;
    release.segments = &chunk->id;
    for (unsigned i = 0; chunk->kernel && !release.slot; i++) {
        if (i == PEER_SLOTS)
            return false;
        if (peer->slots[i].event && !peer->slots[i].busy) {
            peer->slots[i].busy = true;
            chunk->event = peer->slots[i].event;
            release.slot = i + 1;
        }
    }
    peer_set_use(peer, chunk, SPARE);
    peer_send(peer, &WIRE_MESSAGE(RELEASE, release, 0, &release));
    return true;
}

static void send_unmapped(struct peer *peer, uint64_t id) {
    Wire__Unmapped unmapped = WIRE__UNMAPPED__INIT;
    unmapped.instance = RIG_INSTANCE;
    unmapped.segment = id;
    if (peer->connected)
        peer_send(peer, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &unmapped));
}

void peer_close(struct peer *peer, struct chunk *chunk) {
    if (chunk->kernel == peer) /* it waits for its fences first */
        chunk->kernel = NULL;
    peer_set_use(peer, chunk, CLOSED);
    send_unmapped(peer, chunk->id);
}

/* ---- What the daemon sends ---- */

static struct ask *close_ask(struct peer *peer, uint64_t id) {
    struct ask *ask = peer->asks;
    while (ask < peer->asks + ASKS_MAX && !(ask->open && ask->id == id))
        ask++;
    REQUIRE(ask < peer->asks + ASKS_MAX); /* a lease has one answer */
    REQUIRE(rig.now_ms <= ask->deadline_ms);
    ask->open = false;
    ask->answered_ms = rig.now_ms;
    return ask;
}

static struct chunk *check_grant(struct peer *peer, const Wire__Message *message, int descriptor) {
    const Wire__Grant *grant = message->grant;
    REQUIRE(peer->has_ipc ? grant->handle.len == WIRE_HANDLE_BYTES
                          : message->has_fd && descriptor >= 0 && grant->handle.len == 0);
    struct chunk *chunk = &rig.chunks[peer->has_ipc ? grant->handle.data[0] : descriptor];
    struct ask *ask = close_ask(peer, message->id);
    REQUIRE(chunk->exists && !chunk->user && !chunk->kernel);
    REQUIRE(chunk->size == grant->size && chunk->size >= ask->least);
    REQUIRE(!chunk->id || chunk->id == grant->segment);
    REQUIRE(!peer_view(peer, chunk)->is_old);
    for (unsigned i = 0; i < peer->unread; i++)
        REQUIRE(peer->inbox[i].kind != WIRE__MESSAGE__BODY_UNMAP ||
                peer->inbox[i].number != grant->segment);
    chunk->id = grant->segment;
    chunk->user = peer->alive ? peer : NULL;
    chunk->event = NULL;
    return ask->chunk = chunk;
}

void peer_deliver(struct peer *peer, const Wire__Message *message, int descriptor) {
    struct letter letter = {.kind = message->body_case, .id = message->id};
    REQUIRE(peer->connected);
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_GRANT:
        letter.object = check_grant(peer, message, descriptor);
        break;
    case WIRE__MESSAGE__BODY_REFUSE:
        if (message->id) /* the rig's requests for slots have none */
            close_ask(peer, message->id)->error = message->refuse->error;
        return;
    case WIRE__MESSAGE__BODY_UNMAP:
        REQUIRE(message->unmap->n_segments == 1);
        letter.number = message->unmap->segments[0];
        peer->unmaps++;
        break;
    case WIRE__MESSAGE__BODY_RECLAIM:
        letter.number = peer->reclaim_bytes = message->reclaim->bytes;
        peer->reclaims++;
        break;
    case WIRE__MESSAGE__BODY_SURVEY:
        peer->survey_id = message->id;
        peer->surveys++;
        return;
    case WIRE__MESSAGE__BODY_SLEEP:
        REQUIRE(!peer->sleep_id);
        peer->sleep = *message->sleep;
        peer->sleep_id = message->id;
        return;
    case WIRE__MESSAGE__BODY_SHRINK:
        REQUIRE(!peer->shrink_id);
        peer->shrink = *message->shrink;
        peer->shrink_id = message->id;
        return;
    case WIRE__MESSAGE__BODY_SHED_BACKUP:
        peer->sheds++;
        return;
    case WIRE__MESSAGE__BODY_WAKE:
        peer->wakes++;
        return;
    case WIRE__MESSAGE__BODY_SLOT:
        letter.number = message->slot->slot;
        letter.object = &rig.events[message->slot->handle.data[0]];
        break;
    case WIRE__MESSAGE__BODY_RELEASED:
        letter.number = message->released->slot;
        peer->releaseds++;
        break;
    default:
        return;
    }
    REQUIRE(peer->unread < INBOX_MAX);
    peer->inbox[peer->unread++] = letter;
}

static void answer_unmap(struct peer *peer, uint64_t id) {
    for (struct chunk *chunk = rig.chunks; chunk < rig.chunks + CHUNKS_MAX; chunk++) {
        if (chunk->id == id) {
            REQUIRE(peer_view(peer, chunk)->use == SPARE); /* a holder is never asked */
            peer_set_use(peer, chunk, CLOSED);
        }
    }
    send_unmapped(peer, id);
}

static void answer_reclaim(struct peer *peer, uint64_t id, uint64_t bytes) {
    for (struct chunk *c = rig.chunks; c < rig.chunks + CHUNKS_MAX && bytes && !peer->stingy; c++) {
        const struct view *view = peer_view(peer, c);
        if (view->use == IDLE && !view->is_old && peer_release(peer, c))
            bytes = excess(bytes, c->size);
    }
    peer_send(peer,
              &WIRE_MESSAGE(RECLAIMED, reclaimed, id, &(Wire__Reclaimed)WIRE__RECLAIMED__INIT));
}

bool peer_read(struct peer *peer) {
    if (!peer->alive || peer->stopped || peer->unread == 0)
        return false;
    const struct letter letter = peer->inbox[0];
    memmove(peer->inbox, peer->inbox + 1, --peer->unread * sizeof letter);
    peer->page.reads++;
    if (letter.kind == WIRE__MESSAGE__BODY_GRANT) {
        peer_set_use(peer, letter.object, LIVE);
    } else if (letter.kind == WIRE__MESSAGE__BODY_UNMAP) {
        answer_unmap(peer, letter.number);
    } else if (letter.kind == WIRE__MESSAGE__BODY_RECLAIM) {
        answer_reclaim(peer, letter.id, letter.number);
    } else if (letter.kind == WIRE__MESSAGE__BODY_SLOT) {
        peer->slots[letter.number - 1].event = letter.object;
        peer->slots[letter.number - 1].event->owner = peer;
    } else {
        REQUIRE(peer->slots[letter.number - 1].busy);
        peer->slots[letter.number - 1].busy = false;
    }
    return true;
}

/* ---- Asking ---- */

struct ask *peer_lease(struct peer *peer, Wire__Lease lease) {
    for (struct ask *ask = peer->asks; ask < peer->asks + ASKS_MAX; ask++) {
        if (ask->open)
            continue;
        *ask = (struct ask){.open = true,
                            .id = ++rig.last_id,
                            .least = lease.min_size ? lease.min_size : lease.size,
                            .deadline_ms = time_after(rig.now_ms + LEASE_MS, lease.wait_ms)};
        lease.memory = peer->memory;
        peer_send(peer, &WIRE_MESSAGE(LEASE, lease, ask->id, &lease));
        return ask;
    }
    return NULL;
}

struct ask *peer_ask(struct peer *peer, uint64_t mib, uint64_t wait_ms) {
    struct ask *ask = peer_lease(peer, (Wire__Lease){.size = mib * MIB, .wait_ms = wait_ms});
    REQUIRE(ask);
    rig_settle();
    return ask;
}

struct chunk *peer_take(struct peer *peer, uint64_t mib) {
    struct chunk *chunk = peer_ask(peer, mib, 0)->chunk;
    REQUIRE(chunk);
    return chunk;
}

struct chunk *peer_leave_cached(struct peer *peer, uint64_t mib) {
    struct chunk *chunk = peer_take(peer, mib);
    peer_release(peer, chunk);
    return chunk;
}

struct chunk *peer_leave_pending(struct peer *peer, uint64_t mib) {
    struct chunk *chunk = peer_take(peer, mib);
    chunk->kernel = peer;
    REQUIRE(peer_release(peer, chunk));
    return chunk;
}

struct chunk *peer_hold_idle(struct peer *peer, uint64_t mib) {
    struct chunk *chunk = peer_take(peer, mib);
    peer_set_use(peer, chunk, IDLE);
    return chunk;
}
