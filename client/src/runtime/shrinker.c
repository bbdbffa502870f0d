#include "client/src/runtime/shrinker.h"

#include "client/src/base/callbacks.h"
#include "client/src/pool/stats.h"
#include "client/src/remote/shrink.h"
#include "client/src/stream/gate.h"
#include "common/bytes.h"

struct count {
    uint64_t cached, doubtful;
};

static void (*_Atomic enter_shim)(int device, bool is_to_free);
static void (*_Atomic leave_shim)(void);

void shrinker_set_escort(void (*enter)(int device, bool is_to_free), void (*leave)(void)) {
    leave_shim = leave;
    enter_shim = enter;
}

static struct count call(const struct handler *callback, const struct memory *memory,
                         const struct shrink *shrink, uint64_t wanted) {
    const bool is_counted = enter_shim && memory->kind == MEMORY_CUDA;
    struct gpucache_pressure pressure = {.size = sizeof pressure,
                                         .memory = memory->name,
                                         .wanted = wanted,
                                         .device = memory->device,
                                         .is_own = shrink->is_own,
                                         .is_counted = is_counted,
                                         .has_captured = callbacks_have_seen_capture()};
    if (is_counted)
        enter_shim(memory->device, wanted > 0);
    const uint64_t cached = callbacks_may_go_on() && !gate_has_unannounced_capture()
                                ? min_u64(callback->run(&pressure, callback->context), BYTES_MAX)
                                : 0;
    if (is_counted)
        leave_shim();
    return (struct count){cached, min_u64(pressure.doubtful, cached)};
}

/* Each counts first, so that one which has nothing is not disturbed. */
static struct count call_all(const struct memory *memory, const struct shrink *shrink) {
    struct count sum = {0};
    uint64_t wanted = shrink->bytes;
    for (struct handler callback = {.number = UINT64_MAX}; callbacks_enter_next(&callback);) {
        struct count count = call(&callback, memory, shrink, 0);
        if (wanted > 0 && count.cached > 0) {
            const uint64_t before = count.cached;
            count = call(&callback, memory, shrink, wanted);
            wanted = excess(wanted, excess(before, count.cached));
        }
        callbacks_leave();
        sum.cached += count.cached;
        sum.doubtful += count.doubtful;
    }
    return sum;
}

void *shrinker_run(void *unused) {
    (void)unused;
    for (;;) {
        struct shrink shrink;
        struct memory *memory = shrink_await(&shrink);
        const struct count count = call_all(memory, &shrink);
        if (shrink.bytes > 0) /* which counts the pages that were freed for the daemon too */
            stats_of_memory(memory, &(struct gpucache_stats){0});
        shrink_answer(&shrink, count.cached, count.doubtful);
    }
    return NULL;
}
