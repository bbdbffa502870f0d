/* Segments on their way back. One whose fences have completed is released at once. One that the GPU
 * still uses waits here, unless it came by cudaIpc and a slot is free: then it is released behind
 * the slot's event. One that the process allocated itself is freed. */
#include <stdlib.h>

#include "client/src/source/state.h"
#include "common/clock.h"

enum { SLOT_RETRY_MS = 1000, FINISH_PAUSE_US = 200 };

void source_hand_back(struct mapping *mapping, struct fence_set *fences) {
    source_lock();
    mapping->fences = *fences;
    *fences = (struct fence_set){0};
    mapping_queue_outgoing(mapping);
    keeper_wake();
    source_unlock();
}

void source_abandon(struct mapping *mapping) {
    source_lock();
    mapping->needs_synchronize = true;
    mapping_queue_outgoing(mapping);
    mapping_queue_closing(mapping);
    source_unlock();
}

static void move_all(struct list *to, struct list *from) {
    LIST_FOR_EACH (struct mapping, mapping, from, queue_link)
        list_move(to, &mapping->queue_link);
}

static void requeue(struct memory *memory, struct list *mappings) {
    source_lock();
    move_all(&memory->outgoing, mappings);
    source_unlock();
}

/* Releases a message's worth from the front of the list, which is all of this session. */
static void release(struct memory *memory, uint64_t session, struct list *mappings,
                    unsigned slot_number) {
    uint64_t ids[WIRE_BATCH_MAX];
    Wire__Release body = WIRE__RELEASE__INIT;
    body.segments = ids;
    body.slot = slot_number;
    /* With send_lock held no RECLAIMED and no ping can overtake the release. */
    pthread_mutex_lock(&source.send_lock);
    source_lock();
    body.memory = (uint32_t)memory->index;
    if (session != source.session) {
        move_all(&memory->outgoing, mappings);
        keeper_wake();
    }
    for (struct mapping *m; body.n_segments < WIRE_BATCH_MAX &&
                            (m = LIST_POP(mappings, struct mapping, queue_link));) {
        ids[body.n_segments++] = m->id;
        m->state = MAPPING_SPARE;
        body.for_driver |= m->is_trimmed;
        m->is_handback = m->is_trimmed = false;
        memory->handbacks--;
        memory->returns++;
    }
    if (slot_number)
        memory->slots[slot_number - 1].busy = true;
    source_unlock();
    session_send_locked(session, &WIRE_MESSAGE(RELEASE, release, 0, &body));
    pthread_mutex_unlock(&source.send_lock);
}

/* ---- Slots. Apart from `busy` and `session` they are under flush_lock. ---- */

/* An earlier daemon's event is left alone: once its maker is gone, any call on it is undefined. */
static bool import_slot(struct memory *memory, struct slot *slot, const Wire__Slot *answer,
                        uint64_t instance) {
    struct gpu_scope scope;
    gpu_stream stream = slot->stream;
    gpu_event event = slot->event;
    gpu_enter(&scope, memory->device);
    int status = stream ? 0 : gpu_stream_create(&stream);
    if (status == 0) {
        slot->stream = stream;
        if (!event || slot->instance != instance)
            status = gpu_event_import(&event, answer->handle.data);
    }
    gpu_leave(&scope);
    if (status == 0) {
        slot->event = event;
        slot->instance = instance;
    }
    return status == 0;
}

static bool open_slot(struct memory *memory, uint64_t session, unsigned number) {
    struct slot *slot = &memory->slots[number - 1];
    Wire__Slot body = WIRE__SLOT__INIT;
    body.slot = number;
    source_lock();
    body.memory = (uint32_t)memory->index;
    const uint64_t instance = source.instance,
                   timeout_ms = memory->lease_timeout_ms + DIAL_TIMEOUT_MS;
    source_unlock();

    struct call call = {0};
    session_call(session, &WIRE_MESSAGE(OPEN_SLOT, open_slot, 0, &body), &call, timeout_ms);
    const Wire__Slot *answer = call.answer && call.answer->body_case == WIRE__MESSAGE__BODY_SLOT
                                   ? call.answer->slot
                                   : NULL;
    const bool is_open = answer && answer->handle.len == WIRE_HANDLE_BYTES &&
                         import_slot(memory, slot, answer, instance);
    wire_message_free(call.answer);

    source_lock();
    if (is_open) {
        slot->session = session;
        slot->busy = false;
    } else {
        memory->slot_retry_ms = clock_ms() + SLOT_RETRY_MS;
    }
    source_unlock();
    return is_open;
}

/* A free slot's number, or 0. Each has its own stream, so one long kernel delays no other release.
 */
static unsigned find_slot(struct memory *memory, uint64_t session) {
    unsigned free_slot = 0, closed_slot = 0;
    source_lock();
    for (unsigned number = WIRE_SLOTS_MAX; number > 0; number--) {
        const struct slot *slot = &memory->slots[number - 1];
        if (slot->session != session)
            closed_slot = number;
        else if (!slot->busy)
            free_slot = number;
    }
    const bool is_current = session == source.session,
               may_open = closed_slot && clock_ms() >= memory->slot_retry_ms;
    source_unlock();
    if (!is_current)
        return 0;
    return free_slot                                             ? free_slot
           : may_open && open_slot(memory, session, closed_slot) ? closed_slot
                                                                 : 0;
}

/* The record returns before the release is sent: an event that was never recorded reads as
 * complete. */
static bool record_slot(struct memory *memory, const struct slot *slot,
                        const struct fence_set *fences) {
    if (fences_order_before(fences, slot->stream, memory->device) != 0)
        return false;
    struct gpu_scope scope;
    gpu_enter(&scope, memory->device);
    const int status = gpu_event_record(slot->event, slot->stream);
    gpu_leave(&scope);
    return status == 0;
}

/* Takes the first mapping, and those that wait first for the same stream. */
static bool take_group(struct list *fenced, struct list *group, struct fence_set *fences) {
    const struct timeline *timeline =
        LIST_FIRST(fenced, struct mapping, queue_link)->fences.fences[0].timeline;
    unsigned count = 0;
    bool has_all = true;
    LIST_FOR_EACH (struct mapping, mapping, fenced, queue_link) {
        if (mapping->fences.fences[0].timeline != timeline || count++ >= WIRE_BATCH_MAX)
            continue;
        list_move(group, &mapping->queue_link);
        for (unsigned i = 0; i < mapping->fences.count; i++)
            has_all &= fence_set_add(fences, mapping->fences.fences[i]);
    }
    return has_all;
}

static void release_fenced(struct memory *memory, uint64_t session, struct list *fenced) {
    for (unsigned number; !list_is_empty(fenced) && (number = find_slot(memory, session));) {
        struct list group = LIST_INIT(group);
        struct fence_set fences = {0};
        if (take_group(fenced, &group, &fences) &&
            record_slot(memory, &memory->slots[number - 1], &fences))
            release(memory, session, &group, number);
        requeue(memory, &group);
        fence_set_clear(&fences);
    }
}

void source_flush(struct memory *memory, bool use_slots) {
    struct list all = LIST_INIT(all), ready = LIST_INIT(ready), fenced = LIST_INIT(fenced);
    pthread_mutex_lock(&source.flush_lock);
    source_lock();
    const uint64_t session = source.session;
    move_all(&all, &memory->outgoing);
    source_unlock();

    LIST_FOR_EACH (struct mapping, mapping, &all, queue_link) {
        if (use_slots)
            fences_force(&mapping->fences);
        const bool is_complete = fences_poll(&mapping->fences);
        /* Unlike a segment, a page does not stay mapped: its place may be wanted for another. */
        const bool is_stuck = is_complete && mapping->range && range_vacate(mapping) != 0;
        const bool is_lost = !is_complete && fences_have_failed(&mapping->fences);
        source_lock();
        if (is_lost) { /* nothing can show that the GPU is done with it, so it stays ours */
            list_remove(&mapping->queue_link);
            mapping->state = MAPPING_HELD;
            mapping->is_handback = false;
            memory->handbacks--;
        } else if (is_stuck || mapping->session != session ||
                   mapping->transport == WIRE__TRANSPORT__TRANSPORT_LOCAL) {
            if (is_complete)
                mapping_queue_closing(mapping);
        } else if (is_complete || mapping->transport == WIRE__TRANSPORT__TRANSPORT_IPC) {
            list_move(is_complete ? &ready : &fenced, &mapping->queue_link);
        }
        source_unlock();
    }
    while (!list_is_empty(&ready))
        release(memory, session, &ready, 0);
    if (use_slots)
        release_fenced(memory, session, &fenced);
    requeue(memory, &fenced);
    requeue(memory, &all);
    pthread_mutex_unlock(&source.flush_lock);
}

bool source_has_handbacks(const struct memory *memory) {
    source_lock();
    const bool has = memory->handbacks > 0;
    source_unlock();
    return has;
}

void source_finish(struct memory *memory, uint64_t deadline_ms) {
    for (;;) {
        source_flush(memory, true);
        if (!source_has_handbacks(memory) || !mappings_close_queued() ||
            !source_has_handbacks(memory) || clock_ms() >= deadline_ms)
            return;
        sleep_us(FINISH_PAUSE_US);
    }
}

void source_close_custom(struct memory *memory, struct custom_source *custom,
                         uint64_t deadline_ms) {
    for (;;) {
        source_flush(memory, false);
        const bool can_close = mappings_close_queued();
        pthread_mutex_lock(&source.close_lock);
        source_lock();
        const bool is_empty = custom->segments == 0;
        const bool is_over =
            is_empty || !can_close || memory->handbacks == 0 || clock_ms() >= deadline_ms;
        custom->is_closed = is_over;
        source_unlock();
        pthread_mutex_unlock(&source.close_lock);
        if (is_empty)
            free(custom);
        if (is_over)
            return;
        sleep_us(FINISH_PAUSE_US);
    }
}
