#include "client/src/source/slot.h"

#include "client/src/base/state.h"
#include "client/src/remote/call.h"
#include "client/src/stream/stream.h"
#include "common/clock.h"

enum { SLOT_RETRY_MS = 1000 };

/* An earlier daemon's event is left alone: once its maker is gone, any call on it is undefined. */
static bool import_slot(struct memory *memory, struct slot *slot, const Wire__Slot *answer,
                        uint64_t instance) {
    struct gpu_scope scope;
    if (!gpu_context_is_alive(slot->context)) {
        const gpu_context context = gpu_find_context(memory->device);
        state_lock();
        *slot = (struct slot){.context = context};
        state_unlock();
    }
    gpu_stream stream = slot->stream;
    gpu_event event = slot->event;
    gpu_enter(&scope, slot->context);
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
    state_lock();
    body.memory = (uint32_t)memory->index;
    const uint64_t instance = connection.instance,
                   timeout_ms = memory->lease_timeout_ms + DIAL_TIMEOUT_MS;
    state_unlock();

    struct call call = {0};
    session_call(session, &WIRE_MESSAGE(OPEN_SLOT, open_slot, 0, &body), &call, timeout_ms);
    const Wire__Slot *answer = call.answer && call.answer->body_case == WIRE__MESSAGE__BODY_SLOT
                                   ? call.answer->slot
                                   : NULL;
    const bool is_open = answer && answer->handle.len == WIRE_HANDLE_BYTES &&
                         import_slot(memory, slot, answer, instance);
    wire_message_free(call.answer);

    state_lock();
    if (is_open) {
        slot->session = session;
        slot->busy = false;
    } else {
        memory->slot_retry_ms = clock_ms() + SLOT_RETRY_MS;
    }
    state_unlock();
    return is_open;
}

unsigned slot_find(struct memory *memory, uint64_t session) {
    DEBUG_ASSERT(mutex_is_held(&mappings.flush_lock));
    unsigned free_slot = 0, closed_slot = 0;
    state_lock();
    for (unsigned number = WIRE_SLOTS_MAX; number > 0; number--) {
        const struct slot *slot = &memory->slots[number - 1];
        if (slot->session != session || (!slot->busy && gpu_context_has_ended(slot->context)))
            closed_slot = number;
        else if (!slot->busy)
            free_slot = number;
    }
    const bool is_current = session == connection.session,
               may_open = closed_slot && clock_ms() >= memory->slot_retry_ms;
    state_unlock();
    if (!is_current)
        return 0;
    return free_slot                                             ? free_slot
           : may_open && open_slot(memory, session, closed_slot) ? closed_slot
                                                                 : 0;
}

bool slot_record(const struct slot *slot, const struct fence_set *fences) {
    if (fences_order_before(fences, slot->stream, slot->context) != 0)
        return false;
    struct gpu_scope scope;
    gpu_enter(&scope, slot->context);
    const int status = gpu_event_record(slot->event, slot->stream);
    gpu_leave(&scope);
    return status == 0;
}
