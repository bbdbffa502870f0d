#include "client/src/source/giveback.h"

#include <errno.h>
#include <pthread.h>

#include "client/src/base/background.h"
#include "client/src/base/state.h"
#include "client/src/remote/connection.h"
#include "client/src/remote/memories.h"
#include "client/src/source/handback.h"
#include "client/src/source/room.h"
#include "client/src/stream/gate.h"
#include "client/src/stream/registry.h"
#include "common/bytes.h"
#include "common/clock.h"

enum {
    PAUSE_US_MIN = 20,
    PAUSE_US_MAX = 1000,
    LEAVE_WAIT_MS = 2000,
};

/* Whether a capture keeps the memory's segments from being fenced and closed. */
static bool is_held_by_capture(const struct memory *memory) {
    return memory->kind != MEMORY_HOST && (!gate_allows(GATE_CLOSE) || streams_are_capturing());
}

/* Returns how long it may be waited for. */
static uint64_t mark_trimmed(struct memory *memory) {
    pthread_mutex_lock(&mappings.flush_lock); /* or some might be out of the list */
    state_lock();
    LIST_FOR_EACH (struct mapping, mapping, &memory->outgoing, queue_link)
        mapping->is_trimmed = true;
    const uint64_t wait_ms = memory->index >= 0 ? memory->lease_timeout_ms : KERNEL_WAIT_MS;
    state_unlock();
    pthread_mutex_unlock(&mappings.flush_lock);
    return wait_ms;
}

void source_send_back(struct memory *memory, uint64_t deadline_ms) {
    for (uint64_t pause_us = PAUSE_US_MIN;; pause_us = min_u64(2 * pause_us, PAUSE_US_MAX)) {
        source_flush(memory, true);
        if (!source_has_handbacks(memory) || clock_ms() >= deadline_ms || process_is_exiting())
            return;
        sleep_us((long)pause_us);
    }
}

void source_give_back(struct memory *memory, const struct options *options) {
    const uint64_t started_ms = clock_ms(),
                   wait_ms = min_u64(mark_trimmed(memory), options->trim_wait_ms);
    const uint64_t deadline_ms = is_held_by_capture(memory) ? 0 : started_ms + wait_ms;
    source_send_back(memory, deadline_ms);
    if (options->daemon != DAEMON_OFF)
        give_back_cached(memory, excess(deadline_ms, clock_ms()), false);
}

void source_give_back_later(struct memory *memory) {
    state_lock();
    memory->owes_give_back = true;
    sweeper_wake();
    state_unlock();
}

void source_give_back_if_owed(struct memory *memory) {
    state_lock();
    const bool is_owed = memory->owes_give_back;
    memory->owes_give_back = false;
    state_unlock();
    if (is_owed)
        give_back_cached(memory, 0, false);
}

/* ---- At the exit ---- */

/* The transports of the memory's segments, as a set. */
static unsigned transports_in_use(const struct memory *memory) {
    unsigned transports = 0;
    state_lock();
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link)
        if (mapping->memory == memory && mapping_is_current(mapping))
            transports |= mapping->transport;
    state_unlock();
    return transports;
}

/* Left to the process's death, the daemon would still be freeing when the parent goes on. It must
 * not free what is open by cudaIpc, but CUDA has normally shut down by now. Memory of the other
 * transports lasts as long as it is mapped here. */
void source_leave(void) {
    const struct memory *memory;
    for (unsigned i = 0; (memory = memory_number(i)); i++) {
        if (memory->kind != MEMORY_CUDA)
            continue;
        const unsigned transports = transports_in_use(memory);
        const bool is_last = transports & WIRE__TRANSPORT__TRANSPORT_IPC
                                 ? gpu_finish()
                                 : transports & WIRE__TRANSPORT__TRANSPORT_VMM;
        if (is_last || !(transports & WIRE__TRANSPORT__TRANSPORT_IPC))
            give_back_cached(memory, LEAVE_WAIT_MS, is_last);
    }
}

/* ---- In a shortage ---- */

uint64_t source_returns(const struct memory *memory) {
    state_lock();
    const uint64_t returns = memory->returns;
    state_unlock();
    return returns;
}

/* What the process's kernels hold up. */
struct backlog {
    uint64_t outgoing, closing, spare;
    unsigned slot_count; /* that have something pending behind them */
    struct slot slots[WIRE_SLOTS_MAX];
};

static struct backlog find_backlog(const struct memory *memory) {
    struct backlog backlog = {0};
    state_lock();
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link) {
        const uint64_t size = mapping->memory == memory ? mapping->size : 0;
        backlog.outgoing += mapping->state == MAPPING_OUTGOING ? size : 0;
        backlog.closing += mapping->state == MAPPING_CLOSING ? size : 0;
        backlog.spare += mapping->state == MAPPING_SPARE ? size : 0;
    }
    for (size_t i = 0; i < WIRE_SLOTS_MAX; i++)
        if (memory->slots[i].session == connection.session && memory->slots[i].busy)
            backlog.slots[backlog.slot_count++] = memory->slots[i];
    state_unlock();
    return backlog;
}

static bool is_empty(struct backlog backlog) {
    return backlog.outgoing + backlog.closing + backlog.slot_count == 0;
}

/* Not so if a slot's event has failed here or in the daemon, or during a capture, which may be the
 * waiting thread's own. */
static bool is_only_slow(const struct memory *memory, struct backlog backlog) {
    bool is_running = false;
    for (unsigned i = 0; i < backlog.slot_count && !is_running; i++) {
        struct gpu_scope scope;
        gpu_enter(&scope, backlog.slots[i].context);
        is_running = gpu_stream_query(backlog.slots[i].stream) == GPU_NOT_READY;
        gpu_leave(&scope);
    }
    return is_running || (backlog.outgoing + backlog.closing > 0 && !is_held_by_capture(memory));
}

/* A request that fails anyway must not wait for a stream, which may be waiting for its caller. */
static bool could_fit(const struct lease_request *request, struct backlog backlog) {
    if (request->custom)
        return true;
    /* The daemon counts what is pending or outgoing, but nothing whose close is overdue. */
    const uint64_t closing = backlog.closing ? backlog.closing + backlog.spare : 0;
    Wire__Room room = WIRE__ROOM__INIT;
    struct error ignored;
    const uint64_t unused =
        source_ask_for_room(request->memory, request->mode, false, &room, &ignored) == 0
            ? room_on_device(request->memory, &room)
            : memory_driver_free(request->memory) + backlog.outgoing;
    return unused + closing >= request->sizes.least;
}

static bool owes_answer(const struct memory *memory) {
    state_lock();
    const bool owes = memory->reclaim.id;
    state_unlock();
    return owes && !process_is_exiting();
}

/* The daemon passes over a client whose answer to a reclaim is late, even for its own request. */
static int await_own_answer(const struct lease_request *request, struct error *error) {
    const uint64_t deadline_ms = clock_ms() + KERNEL_WAIT_MS;
    while (owes_answer(request->memory) && clock_ms() < deadline_ms)
        if (deadline_pause(request->deadline, error) < 0)
            return -EINTR;
    return 0;
}

int source_await_returns(const struct lease_request *request, uint64_t before,
                         struct error *error) {
    const struct memory *memory = request->memory;
    if (await_own_answer(request, error) < 0)
        return -EINTR;
    struct backlog backlog = find_backlog(memory);
    if ((is_empty(backlog) && source_returns(memory) == before) || !could_fit(request, backlog))
        return RETURNS_NONE;
    if (is_empty(backlog))
        return RETURNS_JUST_MISSED;
    uint64_t deadline_ms = clock_ms() + KERNEL_WAIT_MS;
    for (; !is_empty(backlog) && source_returns(memory) == before; backlog = find_backlog(memory)) {
        if (is_only_slow(memory, backlog))
            deadline_ms = clock_ms() + KERNEL_WAIT_MS;
        if (deadline_pause(request->deadline, error) < 0)
            return -EINTR;
        if (process_is_exiting() || clock_ms() >= deadline_ms)
            return RETURNS_NONE;
    }
    return source_returns(memory) != before ? RETURNS_AWAITED : RETURNS_NONE;
}
