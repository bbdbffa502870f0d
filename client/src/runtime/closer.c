#include "client/src/runtime/closer.h"

#include "client/src/base/background.h"
#include "client/src/base/lock.h"
#include "client/src/base/state.h"
#include "client/src/buffer/table.h"
#include "client/src/runtime/tab.h"
#include "client/src/source/closing.h"
#include "common/clock.h"

enum { CLOSE_RETRY_MS = 10 };

void *closer_run(void *unused) {
    (void)unused;
    locks_allow_bias();
    while (!process_is_exiting()) {
        const bool has_closed_mappings = mappings_close_queued(NULL);
        if (!buffers_close_queued() || !has_closed_mappings)
            sleep_us(1000L * CLOSE_RETRY_MS);
        tabs_tend();
        state_lock();
        while (list_is_empty(&mappings.closing) && list_is_empty(&buffers.closing) &&
               state_wait(&state.closer_wanted, tabs_due_ms()))
            continue;
        state_unlock();
    }
    background_stop_here();
}
