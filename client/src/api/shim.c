#include "client/src/api/shim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/api/call.h"
#include "client/src/base/background.h"
#include "client/src/base/callbacks.h"
#include "client/src/base/state.h"
#include "client/src/remote/connection.h"
#include "client/src/runtime/process.h"
#include "client/src/runtime/shrinker.h"
#include "client/src/runtime/tab.h"
#include "client/src/source/closing.h"
#include "client/src/source/obtain.h"
#include "client/src/source/reach.h"
#include "client/src/source/room.h"
#include "client/src/stream/gate.h"
#include "client/src/swap/swap.h"
#include "common/bytes.h"
#include "common/log.h"

/* A program that did not ask for a cache keeps this fraction of the GPU. */
enum { CACHE_SHARE = 16 };

static struct options options;

/* The defaults that a program sets are for its own pools, so only the environment counts. */
static void read_options(void) {
    struct error error;
    const char *given = secure_getenv("GPUCACHE_OPTIONS");
    options_init(&options);
    if (given && options_parse(&options, SCOPE_POOL, given, &error) < 0)
        log_warning("going on without GPUCACHE_OPTIONS: %s", error.text);
}

static const struct options *get_options(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_options);
    return &options;
}

static atomic_bool may_start_daemon;

static void start(const struct shim_setup *setup) {
    API_CALL(call);
    may_start_daemon = setup->may_start_daemon;
    tabs_set_tender(setup->tend);
    shrinker_set_escort(setup->enter_callback, setup->leave_callback);
}

static uint64_t cache_limit(uint64_t total, uint64_t *idle_ms) {
    const struct options *given = get_options();
    *idle_ms = given->idle_ms;
    if (!given->caching)
        return 0;
    return given->max_cached_bytes || given->max_cached_fraction != OPTION_AUTO
               ? options_cache_limit(given, total, false)
               : total / CACHE_SHARE;
}

struct options shim_options(void) {
    struct options given = *get_options();
    if (given.daemon == DAEMON_AUTO && may_start_daemon)
        given.daemon = DAEMON_SPAWN;
    return given;
}

int shim_open_tab(int device, struct memory **memory, struct error *error) {
    if ((*memory = tab_memory(device)))
        return 0;
    char name[sizeof(*memory)->name];
    snprintf(name, sizeof name, "cuda:%d", device);
    int r = api_find_memory(name, memory, error);
    if (r < 0 || (r = background_start(error)) < 0)
        return r;
    process_watch_exit(true, false);
    tab_open(*memory);
    return 0;
}

static int grant(const struct grant_request *wanted, struct mapping **lease) {
    API_CALL_NAMED(call, "allocation");
    const enum daemon_mode mode = (enum daemon_mode)shim_options().daemon;
    struct deadline deadline =
        wanted->only_if_spare ? deadline_start(0) : deadline_of_allocation(get_options());
    struct lease_request request = {.context = GPU_NO_CONTEXT,
                                    .mode = mode,
                                    .transport = TRANSPORT_LOCAL,
                                    .sizes = {.preferred = wanted->size, .least = wanted->size},
                                    .deadline = &deadline,
                                    .only_if_spare = wanted->only_if_spare,
                                    .may_wait = wanted->is_prompt,
                                    .can_make_room = wanted->can_make_room,
                                    .waits_for_sleep = shim_has_gate() && !wanted->only_if_spare,
                                    .claim = &(struct claim){wanted->claim, wanted->context}};
    int r = shim_open_tab(wanted->device, &request.memory, &call.error);
    if (r == 0)
        r = source_obtain(&request, lease, &call.error);
    if (r == 0 && shim_has_gate())
        swap_note_fixed(*lease);
    return api_result(&call,
                      r == -EDQUOT && request.was_local && request.can_make_room ? -EAGAIN : r);
}

static void end_grant(struct mapping *lease) {
    API_CALL(call);
    mapping_discard(lease);
    if (shim_has_gate())
        swap_note_fixed(NULL);
}

static void report(int device, uint64_t live, uint64_t requested) {
    if (!tab_memory(device)) {
        API_CALL(call);
        struct memory *memory;
        if (shim_open_tab(device, &memory, &call.error) < 0)
            return;
    }
    tab_report(device, live, requested);
}

static bool room(const char *uuid, bool waits_for_sleep, struct shim_room *found) {
    API_CALL(call);
    Wire__Room answer = WIRE__ROOM__INIT;
    if (get_options()->daemon == DAEMON_OFF || process_check(&call.error) < 0)
        return false;
    process_watch_exit(false, false);
    if (source_ask_for_room_by_uuid(uuid, waits_for_sleep, &answer, &call.error) < 0)
        return false;
    *found =
        (struct shim_room){answer.available, answer.reclaimable, answer.withheld, answer.total};
    return true;
}

/* A pointer into a segment is left to fail: its owner may take it for an allocation's base. */
static bool export_import(uint64_t base, void *handle) {
    API_CALL(call);
    state_lock();
    const struct mapping *mapping = mapping_at((const void *)base);
    const bool is_import = mapping && mapping->address == (const void *)base &&
                           mapping->state == MAPPING_HELD &&
                           mapping->transport == WIRE__TRANSPORT__TRANSPORT_IPC &&
                           connection.connected && mapping->instance == connection.instance;
    if (is_import)
        memcpy(handle, mapping->handle, sizeof mapping->handle);
    state_unlock();
    return is_import;
}

static void open_imports_on_peers(void) {
    API_CALL(call);
    reach_update();
}

const void *gpucache_shim_interface(unsigned version) {
    static const struct shim_interface interface = {start,
                                                    cache_limit,
                                                    grant,
                                                    end_grant,
                                                    report,
                                                    room,
                                                    gpucache_last_error,
                                                    &shim_swap,
                                                    callbacks_pause,
                                                    callbacks_resume,
                                                    callbacks_begin_drain,
                                                    callbacks_end_drain,
                                                    gate_observe_capture,
                                                    export_import,
                                                    open_imports_on_peers};
    return version == SHIM_INTERFACE_VERSION ? &interface : NULL;
}
