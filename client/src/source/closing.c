#include "client/src/source/closing.h"

#include <pthread.h>

#include "client/src/backing/open.h"
#include "client/src/base/background.h"
#include "client/src/base/state.h"
#include "client/src/remote/connection.h"
#include "client/src/remote/sleep.h"
#include "client/src/stream/context.h"
#include "client/src/stream/gate.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"

enum { CLOSE_TRIES_MAX = 50, POLL_US = 100 };

static void finish_closing(struct mapping *mapping, bool is_closed) {
    Wire__Unmapped unmapped = WIRE__UNMAPPED__INIT;
    unmapped.instance = mapping->instance;
    unmapped.segment = mapping->id;
    unmapped.is_asleep = mapping->is_for_wake;
    const struct memory *memory = mapping->memory;
    /* With send_lock held, a new session either lists the segment and then hears this, or neither.
     */
    pthread_mutex_lock(&connection.send_lock);
    state_lock();
    const uint64_t session = connection.session;
    const bool must_tell =
        is_closed && mapping->is_counted && (!mapping->is_local || mapping->memory->index >= 0);
    const bool was_asleep = mapping->is_asleep;
    if (is_closed) {
        mapping_delete(mapping);
    } else {
        mapping->memory->handbacks -= mapping->is_handback;
        mapping->is_handback = false;
        mapping_set_state(mapping, MAPPING_HELD); /* for good */
        sweeper_wake();
    }
    state_unlock();
    if (was_asleep)
        sleep_report_locked(session, memory);
    else if (must_tell)
        session_send_locked(session, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &unmapped));
    pthread_mutex_unlock(&connection.send_lock);
}

void mapping_discard(struct mapping *mapping) {
    finish_closing(mapping, true);
}

bool close_may_be_retried(unsigned *failures, uint64_t size) {
    if (++*failures < CLOSE_TRIES_MAX)
        return true;
    log_warning("%s cannot be unmapped, and stays with this process until it ends", BYTES(size));
    return false;
}

static bool lock_closes(void) {
    while (pthread_mutex_trylock(&mappings.close_lock) != 0) {
        if (gate_close_has_stalled())
            return false;
        sleep_us(POLL_US);
    }
    return true;
}

static bool has_closing(void) {
    bool found = false;
    state_lock();
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link)
        found |= mapping->state == MAPPING_CLOSING;
    state_unlock();
    return found;
}

void mappings_await_closed(void) {
    const uint64_t deadline_ms = clock_ms() + STALLED_MS;
    while (has_closing() && gate_allows(GATE_CLOSE) && !gate_close_has_stalled() &&
           clock_ms() < deadline_ms)
        sleep_us(POLL_US);
}

/* One that synchronizes makes further calls, which a capture must wait for. */
static bool close_in_gate(struct mapping *mapping) {
    gate_note_close(!mapping->needs_synchronize);
    const bool is_closed = mapping_close(mapping);
    gate_note_close(false);
    gate_leave();
    return is_closed;
}

bool mappings_close_queued(const struct memory *memory) {
    struct list held_back = LIST_INIT(held_back), others = LIST_INIT(others);
    bool is_forbidden = false;
    if (!lock_closes())
        return false;
    state_lock();
    for (struct mapping *mapping;
         !process_is_exiting() &&
         (mapping = LIST_POP(&mappings.closing, struct mapping, queue_link));) {
        if (memory && mapping->memory != memory) {
            list_append(&others, &mapping->queue_link);
            continue;
        }
        const bool is_gated = mapping->memory->kind != MEMORY_HOST;
        state_unlock();
        is_forbidden = is_forbidden || (is_gated && !contexts_enter_gate());
        if (is_gated && is_forbidden) {
            state_lock();
            list_append(&held_back, &mapping->queue_link);
            continue;
        }
        const bool is_closed = is_gated ? close_in_gate(mapping) : mapping_close(mapping);
        if (!is_closed && close_may_be_retried(&mapping->failed_closes, mapping->size))
            list_append(&held_back, &mapping->queue_link);
        else
            finish_closing(mapping, is_closed);
        state_lock();
    }
    const bool is_done = list_is_empty(&held_back);
    LIST_FOR_EACH (struct mapping, mapping, &held_back, queue_link)
        mapping_queue_closing(mapping);
    LIST_FOR_EACH (struct mapping, mapping, &others, queue_link)
        mapping_queue_closing(mapping);
    state_unlock();
    pthread_mutex_unlock(&mappings.close_lock);
    return is_done;
}
