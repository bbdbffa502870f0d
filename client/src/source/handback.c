#include "client/src/source/handback.h"

#include <pthread.h>
#include <stdlib.h>

#include "client/src/backing/backing.h"
#include "client/src/backing/range.h"
#include "client/src/base/background.h"
#include "client/src/base/state.h"
#include "client/src/remote/connection.h"
#include "client/src/source/closing.h"
#include "client/src/source/slot.h"
#include "client/src/stream/stream.h"
#include "common/clock.h"

enum { FINISH_PAUSE_US = 200 };

void source_hand_back(struct mapping *mapping, struct fence_set *fences) {
    state_lock();
    mapping->fences = *fences;
    *fences = (struct fence_set){0};
    mapping_queue_outgoing(mapping);
    sweeper_wake();
    state_unlock();
}

void source_abandon(struct mapping *mapping) {
    state_lock();
    mapping->needs_synchronize = true;
    mapping_queue_outgoing(mapping);
    mapping_queue_closing(mapping);
    state_unlock();
}

static void move_all(struct list *to, struct list *from) {
    LIST_FOR_EACH (struct mapping, mapping, from, queue_link)
        list_move(to, &mapping->queue_link);
}

static void requeue(struct memory *memory, struct list *list) {
    state_lock();
    move_all(&memory->outgoing, list);
    state_unlock();
}

/* Releases a message's worth from the front of the list, which is all of this session. */
static void release(struct memory *memory, uint64_t session, struct list *list,
                    unsigned slot_number) {
    uint64_t ids[WIRE_BATCH_MAX];
    Wire__Release body = WIRE__RELEASE__INIT;
    body.segments = ids;
    body.slot = slot_number;
    /* With send_lock held no RECLAIMED and no ping can overtake the release. */
    pthread_mutex_lock(&connection.send_lock);
    state_lock();
    body.memory = (uint32_t)memory->index;
    if (session != connection.session) {
        move_all(&memory->outgoing, list);
        sweeper_wake();
    }
    for (struct mapping *m;
         body.n_segments < WIRE_BATCH_MAX && (m = LIST_POP(list, struct mapping, queue_link));) {
        ids[body.n_segments++] = m->id;
        mapping_set_state(m, MAPPING_SPARE);
        body.for_driver |= m->is_trimmed;
        m->is_handback = m->is_trimmed = false;
        memory->handbacks--;
        memory->returns++;
    }
    if (slot_number)
        memory->slots[slot_number - 1].busy = true;
    state_unlock();
    session_send_locked(session, &WIRE_MESSAGE(RELEASE, release, 0, &body));
    pthread_mutex_unlock(&connection.send_lock);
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
    for (unsigned number; !list_is_empty(fenced) && (number = slot_find(memory, session));) {
        struct list group = LIST_INIT(group);
        struct fence_set fences = {0};
        if (take_group(fenced, &group, &fences) && slot_record(&memory->slots[number - 1], &fences))
            release(memory, session, &group, number);
        requeue(memory, &group);
        fence_set_clear(&fences);
    }
}

void source_flush(struct memory *memory, bool use_slots) {
    struct list all = LIST_INIT(all), ready = LIST_INIT(ready), fenced = LIST_INIT(fenced);
    pthread_mutex_lock(&mappings.flush_lock);
    state_lock();
    const uint64_t session = connection.session;
    move_all(&all, &memory->outgoing);
    state_unlock();

    LIST_FOR_EACH (struct mapping, mapping, &all, queue_link) {
        if (use_slots)
            fences_force(&mapping->fences);
        const bool is_complete = fences_poll(&mapping->fences);
        /* Unmapping a page waits for nothing, so it is not left to the closer, which may. */
        if (is_complete && mapping->range && range_vacate(mapping) == 0) {
            list_remove(&mapping->queue_link);
            mapping_discard(mapping);
            continue;
        }
        const bool is_lost = !is_complete && fences_have_failed(&mapping->fences);
        state_lock();
        if (is_lost) { /* nothing can show that the GPU is done with it, so it stays ours */
            list_remove(&mapping->queue_link);
            mapping_set_state(mapping, MAPPING_HELD);
            mapping->is_handback = false;
            memory->handbacks--;
        } else if (mapping->session != session ||
                   mapping->transport == WIRE__TRANSPORT__TRANSPORT_LOCAL) {
            if (is_complete)
                mapping_queue_closing(mapping);
        } else if (is_complete || backing_of(mapping)->has_slots) {
            list_move(is_complete ? &ready : &fenced, &mapping->queue_link);
        }
        state_unlock();
    }
    while (!list_is_empty(&ready))
        release(memory, session, &ready, 0);
    if (use_slots)
        release_fenced(memory, session, &fenced);
    requeue(memory, &fenced);
    requeue(memory, &all);
    pthread_mutex_unlock(&mappings.flush_lock);
}

bool source_has_handbacks(const struct memory *memory) {
    state_lock();
    const bool has = memory->handbacks > 0;
    state_unlock();
    return has;
}

void source_finish(struct memory *memory, uint64_t deadline_ms) {
    for (;;) {
        source_flush(memory, true);
        if (!source_has_handbacks(memory) || !mappings_close_queued(memory) ||
            !source_has_handbacks(memory) || clock_ms() >= deadline_ms)
            return;
        sleep_us(FINISH_PAUSE_US);
    }
}

void source_close_custom(struct memory *memory, struct custom_source *custom,
                         uint64_t deadline_ms) {
    for (;;) {
        source_flush(memory, false);
        const bool can_close = mappings_close_queued(memory);
        pthread_mutex_lock(&mappings.close_lock);
        state_lock();
        const bool is_empty = custom->segments == 0;
        const bool is_over =
            is_empty || !can_close || memory->handbacks == 0 || clock_ms() >= deadline_ms;
        custom->is_closed = is_over;
        state_unlock();
        pthread_mutex_unlock(&mappings.close_lock);
        if (is_empty)
            free(custom);
        if (is_over)
            return;
        sleep_us(FINISH_PAUSE_US);
    }
}
