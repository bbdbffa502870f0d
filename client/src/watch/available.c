/* How much more this process could allocate. */
#include "client/src/process.h"
#include "client/src/source/state.h"
#include "client/src/thread.h"
#include "client/src/watch/watch.h"

/* Returns -ENOTCONN if no daemon serves the memory. */
static int ask_for_room(const struct memory *memory, enum daemon_mode mode, Wire__Room *room,
                        struct error *error) {
    struct terms terms;
    if (mode == DAEMON_OFF || session_reach(memory, mode == DAEMON_REQUIRE, &terms, error) < 0)
        return -ENOTCONN;
    Wire__GetRoom body = WIRE__GET_ROOM__INIT;
    body.memory = terms.index;
    struct call call = {0};
    session_call(terms.session, &WIRE_MESSAGE(GET_ROOM, get_room, 0, &body), &call,
                 terms.timeout_ms);
    const int r = call_result(&call, WIRE__MESSAGE__BODY_ROOM, error);
    if (r == 0)
        *room = *call.answer->room;
    wire_message_free(call.answer);
    return r == -ECONNRESET ? -ENOTCONN : r < 0 ? -EIO : 0;
}

static int find_available(struct memory *memory, size_t *available, size_t *total,
                          struct error *error) {
    struct options options;
    if (pool_default_options(&options, error) < 0)
        return -EINVAL;
    const enum daemon_mode mode =
        memory->kind == MEMORY_MANAGED ? DAEMON_OFF : (enum daemon_mode)options.daemon;
    Wire__Room room = WIRE__ROOM__INIT;
    const int r = ask_for_room(memory, mode, &room, error);
    if (r == -ENOTCONN && mode == DAEMON_REQUIRE)
        return error_prefix(error, -ENODEV, "daemon=require, but ");
    if (r < 0 && r != -ENOTCONN)
        return r;

    struct gpucache_stats own;
    census_of_memory(memory, &own);
    uint64_t unused;
    if (r == -ENOTCONN)
        unused = memory_driver_free(memory) + own.idle;
    else if (memory->device < 0)
        unused = room.available;
    else
        unused = min_u64(room.available, memory_driver_free(memory) + room.reclaimable);
    /* To the daemon and the driver, a segment with a live block is all in use. */
    const uint64_t between_blocks = excess(own.free, own.idle);
    *total = r == 0 ? room.total : memory->total_bytes;
    *available = min_u64(unused + between_blocks, *total);
    return 0;
}

int gpucache_memory_available(const char *name, size_t *available, size_t *total) {
    API_CALL(call);
    if (!available || !total)
        return api_null_argument(&call, available ? "total" : "available");
    struct memory *memory = NULL;
    const int r = pools_find_memory(name, &memory, &call.error);
    if (r < 0)
        return api_result(&call, r);
    process_watch_exit(memory->kind != MEMORY_HOST, false);
    return api_result(&call, find_available(memory, available, total, &call.error));
}
