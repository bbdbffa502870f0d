#include "client/src/source/room.h"

#include <errno.h>
#include <string.h>

#include "client/src/base/state.h"
#include "client/src/remote/call.h"
#include "client/src/remote/session.h"
#include "client/src/source/closing.h"
#include "client/src/stream/gate.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/text.h"

enum { EARLY_PAUSE_US = 2000, COUNT_PAUSE_US = 500, COUNT_WAIT_MS = 100 };

static int get_room_once(const struct terms *terms, bool with_context, bool waits_for_sleep,
                         Wire__Room *room, struct error *error) {
    Wire__GetRoom body = WIRE__GET_ROOM__INIT;
    body.waits_for_sleep = waits_for_sleep;
    body.memory = terms->index;
    body.with_context = with_context;
    struct call call = {0};
    session_call(terms->session, &WIRE_MESSAGE(GET_ROOM, get_room, 0, &body), &call,
                 terms->timeout_ms);
    const int r = call_result(&call, WIRE__MESSAGE__BODY_ROOM, error);
    if (r == 0)
        *room = *call.answer->room;
    wire_message_free(call.answer);
    return r == -ECONNRESET ? -ENOTCONN : r < 0 ? -EIO : 0;
}

static int get_room(const struct terms *terms, bool with_context, bool waits_for_sleep,
                    Wire__Room *room, struct error *error) {
    const uint64_t deadline_ms = clock_ms() + COUNT_WAIT_MS;
    int r;
    while ((r = get_room_once(terms, with_context, waits_for_sleep, room, error)) == 0 &&
           room->is_counting && clock_ms() < deadline_ms)
        sleep_us(COUNT_PAUSE_US);
    return r;
}

static int ask_once(const struct memory *memory, enum daemon_mode mode, bool with_context,
                    Wire__Room *room, struct error *error) {
    struct terms terms;
    if (mode == DAEMON_OFF || session_reach(memory, effort_of(mode), &terms, error) < 0)
        return -ENOTCONN;
    return get_room(&terms, with_context, false, room, error);
}

/* A MIG instance has another prefix than a GPU. */
static bool has_uuid(const Wire__Memory *served, const char *uuid) {
    const char *digits = strchr(uuid, '-');
    return digits && served->uuid.len == WIRE_UUID_BYTES &&
           strcmp(strchr(uuid_format(served->uuid.data).text, '-'), digits) == 0;
}

int source_ask_for_room_by_uuid(const char *uuid, bool waits_for_sleep, Wire__Room *room,
                                struct error *error) {
    if (process_is_exiting() || session_connect(0, error) < 0)
        return -ENOTCONN;
    struct terms terms = {.timeout_ms = DIAL_TIMEOUT_MS};
    bool is_served = false;
    state_lock();
    const Wire__Welcome *welcome = connection.connected ? connection.dial.welcome->welcome : NULL;
    for (uint32_t i = 0; welcome && !is_served && i < welcome->n_memories; i++) {
        is_served = has_uuid(welcome->memories[i], uuid) && !welcome->memories[i]->denial[0];
        terms.index = i;
    }
    terms.session = connection.session;
    state_unlock();
    return is_served ? get_room(&terms, false, waits_for_sleep, room, error) : -ENOTCONN;
}

int source_ask_for_room(const struct memory *memory, enum daemon_mode mode, bool with_context,
                        Wire__Room *room, struct error *error) {
    const uint64_t deadline_ms = clock_ms() + DIAL_TIMEOUT_MS;
    int r;
    while ((r = ask_once(memory, mode, with_context, room, error)) == 0 && room->is_early &&
           clock_ms() < deadline_ms)
        sleep_us(EARLY_PAUSE_US);
    return r;
}

uint64_t room_on_device(const struct memory *memory, const Wire__Room *room) {
    if (memory->device < 0)
        return room->available;
    return min_u64(room->available,
                   excess(memory_driver_free(memory) + room->reclaimable, room->withheld));
}

void give_back_cached(const struct memory *memory, uint64_t wait_ms, bool is_last) {
    Wire__GiveBack body = WIRE__GIVE_BACK__INIT;
    body.wait_ms = wait_ms;
    body.is_last = is_last;
    state_lock();
    const uint64_t session = connection.session;
    const bool is_served = memory->index >= 0;
    body.memory = (uint32_t)memory->index;
    state_unlock();
    struct call call = {0};
    if (is_served)
        session_call(session, &WIRE_MESSAGE(GIVE_BACK, give_back, 0, &body), &call,
                     wait_ms + DIAL_TIMEOUT_MS);
    wire_message_free(call.answer);
}

/* Returns the device's memory, if this process has spare mappings of it. */
static const struct memory *find_spares(int device, uint64_t *bytes) {
    const struct memory *memory = NULL;
    *bytes = 0;
    state_lock();
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link) {
        if (mapping->state == MAPPING_SPARE && mapping->memory->kind == MEMORY_CUDA &&
            mapping->memory->device == device) {
            memory = mapping->memory;
            *bytes += mapping->size;
        }
    }
    state_unlock();
    return memory;
}

/* Only the daemon can have a spare mapping closed: it may be granting that segment again. A user
 * who may not trim can still give back what this process was the last to hold. */
static void trim_cache(const struct memory *memory) {
    struct terms terms;
    struct error ignored;
    if (session_reach(memory, 0, &terms, &ignored) < 0)
        return;
    struct uuid_text name = uuid_format(memory->gpu.uuid);
    Wire__Trim body = WIRE__TRIM__INIT;
    body.memory = name.text;
    body.cache_only = true;
    struct call call = {0};
    session_call(terms.session, &WIRE_MESSAGE(TRIM, trim, 0, &body), &call, terms.timeout_ms);
    if (call_result(&call, WIRE__MESSAGE__BODY_TRIMMED, &ignored) == -EPERM)
        give_back_cached(memory, terms.timeout_ms - DIAL_TIMEOUT_MS, false);
    wire_message_free(call.answer);
}

void source_make_room_for_capture(int device) {
    if (gate_has_capture())
        return;
    mappings_await_closed(); /* or they could otherwise wait out the whole capture */
    uint64_t spare_bytes;
    const struct memory *memory = find_spares(device, &spare_bytes);
    Wire__Room room = WIRE__ROOM__INIT;
    struct error ignored;
    /* A capture usually repeats work that has just run, and so needs about as much again. */
    if (memory && source_ask_for_room(memory, DAEMON_AUTO, false, &room, &ignored) == 0 &&
        room_on_device(memory, &room) < 2 * spare_bytes)
        trim_cache(memory);
}
