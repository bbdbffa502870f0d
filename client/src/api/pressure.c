/* The public calls on pressure callbacks. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "client/src/api/call.h"
#include "client/src/base/callbacks.h"
#include "client/src/remote/shrink.h"
#include "client/src/runtime/process.h"

int gpucache_pressure_add(gpucache_pressure_callback callback, void *context) {
    API_CALL(call);
    if (!callback)
        return api_null_argument(&call, "callback");
    const int r = process_check(&call.error);
    if (r < 0)
        return api_result(&call, r);
    if (callbacks_add(callback, context) < 0)
        return api_result(&call, out_of_host_memory(&call.error));
    /* So that they end before all that was constructed until now. */
    static atomic_bool is_watching_exit;
    if (!atomic_exchange(&is_watching_exit, true))
        atexit(callbacks_finish);
    shrink_announce();
    return 0;
}

int gpucache_pressure_remove(gpucache_pressure_callback callback, void *context, uint64_t wait_ms) {
    API_CALL(call);
    const int r = callbacks_remove(callback, context, wait_ms);
    if (r == -ENOENT)
        return api_result(
            &call,
            error_set(&call.error, r, "this process has added no such callback with that context"));
    shrink_announce();
    if (r < 0)
        error_set(&call.error, r,
                  "the callback is removed, but still runs; keep its context, or call again to "
                  "wait for it");
    return api_result(&call, r);
}

int gpucache_pressure_may_lock(const char *library) {
    API_CALL(call);
    return callbacks_may_lock(library);
}
