/* How much more this process could allocate. */
#include <errno.h>

#include "client/src/api/call.h"
#include "client/src/heap/sizing.h"
#include "client/src/pool/defaults.h"
#include "client/src/pool/stats.h"
#include "client/src/remote/memories.h"
#include "client/src/runtime/process.h"
#include "client/src/source/reach.h"
#include "client/src/source/room.h"
#include "common/bytes.h"

static int find_available(struct memory *memory, size_t *available, size_t *total,
                          struct error *error) {
    struct options options;
    if (pool_default_options(&options, error) < 0)
        return -EINVAL;
    const enum daemon_mode mode =
        memory->kind == MEMORY_MANAGED ? DAEMON_OFF : (enum daemon_mode)options.daemon;
    struct gpucache_stats own;
    stats_of_memory(memory, &own); /* first, as it counts the free pages for the daemon too */
    Wire__Room room = WIRE__ROOM__INIT;
    const bool imports = options.transport != TRANSPORT_LOCAL &&
                         (options.transport == TRANSPORT_IPC ||
                          options.transport == TRANSPORT_VMM || !reach_is_wide());
    const int r = source_ask_for_room(memory, mode, imports, &room, error);
    if (r == -ENOTCONN && mode == DAEMON_REQUIRE)
        return error_prefix(error, -ENODEV, "daemon=require, but ");
    if (r < 0 && r != -ENOTCONN)
        return r;

    /* Ranges between live blocks do not count: no one block could have them all. */
    const uint64_t unused =
        r == 0 ? room_on_device(memory, &room) : memory_driver_free(memory) + own.idle;
    const uint64_t unit = options.policy == POLICY_PAGED
                              ? sizing_page_size(&options, memory_capacity(memory, r == 0))
                              : SEGMENT_UNIT;
    *total = r == 0 ? room.total : memory->total_bytes;
    *available = min_u64(unused, *total) / unit * unit;
    return 0;
}

int gpucache_memory_available(const char *name, size_t *available, size_t *total) {
    API_CALL(call);
    if (!available || !total)
        return api_null_argument(&call, available ? "total" : "available");
    struct memory *memory = NULL;
    const int r = api_find_memory(name, &memory, &call.error);
    if (r < 0)
        return api_result(&call, r);
    process_watch_exit(memory->kind != MEMORY_HOST, false);
    return api_result(&call, find_available(memory, available, total, &call.error));
}
