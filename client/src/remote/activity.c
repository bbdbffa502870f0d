#include "client/src/remote/activity.h"

#include "client/src/base/background.h"
#include "client/src/base/state.h"
#include "client/src/remote/connection.h"
#include "common/bytes.h"
#include "common/clock.h"

enum { LOOK_MS_MAX = 1000, LOOKS_PER_IDLE_TIME = 8 };

static void (*_Atomic watch)(void);

void activity_set_watcher(void (*watcher)(void)) {
    watch = watcher;
}

static void publish(void) {
    const int64_t ticks = (int64_t)(connection.used_ms - connection.hello_ms) / PAGE_TICK_MS;
    if (connection.page && connection.used_ms)
        atomic_store(&connection.page->used_ticks, ticks > INT32_MAX   ? INT32_MAX
                                                   : ticks < INT32_MIN ? INT32_MIN
                                                                       : (int32_t)ticks);
}

void activity_note(void) {
    const uint64_t now_ms = clock_ms();
    if (now_ms / PAGE_TICK_MS <= connection.used_ms / PAGE_TICK_MS)
        return;
    state_lock();
    connection.used_ms = max_u64(connection.used_ms, now_ms);
    publish();
    if (background.look_ms > now_ms + PAGE_TICK_MS) {
        background.look_ms = now_ms + PAGE_TICK_MS;
        state_wake(WAKE_SWEEPER);
    }
    state_unlock();
}

void activity_begin_session(uint64_t hello_ms) {
    DEBUG_ASSERT(state_is_locked());
    connection.hello_ms = hello_ms;
    publish();
}

uint64_t activity_next_look_ms(bool has_segments) {
    const uint64_t now_ms = clock_ms(), idle_ms = excess(now_ms, connection.used_ms);
    if (watch)
        watch();
    if (!has_segments && idle_ms >= PAGE_TICK_MS) /* so none is being opened either */
        return TIME_NEVER;
    return now_ms + min_u64(max_u64(idle_ms / LOOKS_PER_IDLE_TIME, PAGE_TICK_MS), LOOK_MS_MAX);
}
