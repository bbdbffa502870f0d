#include "client/src/remote/session.h"

#include <errno.h>
#include <string.h>

#include "client/src/base/state.h"
#include "client/src/remote/admission.h"
#include "client/src/remote/connection.h"
#include "client/src/remote/memories.h"
#include "client/src/remote/reader.h"
#include "client/src/remote/spawn.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/text.h"

int session_connect(unsigned effort, struct error *error) {
    const int r = session_dial(effort & EFFORT_INSIST, error);
    return r < 0 && effort & EFFORT_SPAWN && !process_is_exiting() ? session_spawn(error) : r;
}

static void explain_unserved(const struct memory *memory, struct error *error) {
    const char *reason = connection.dial.welcome->welcome->no_gpu_reason;
    error_set(error, 0, "the daemon does not serve %s (%s): ", memory->name,
              uuid_format(memory->gpu.uuid).text);
    char denial[512];
    text_clean(denial, sizeof denial, memory_denial(memory));
    if (denial[0])
        error_append(error, "%s", denial);
    else if (strstr(memory->gpu.name, "MIG"))
        error_append(error, "a MIG instance needs a daemon of its own; start gpucached with that "
                            "instance in CUDA_VISIBLE_DEVICES, and name it in GPUCACHE_SOCKET");
    else
        error_append(error, "%s", reason[0] ? CLEAN(reason) : "check its CUDA_VISIBLE_DEVICES");
}

static void read_terms(const struct memory *memory, struct terms *terms) {
    const Wire__Memory *served = connection.dial.welcome->welcome->memories[memory->index];
    terms->session = connection.session;
    terms->timeout_ms = time_after(served->lease_timeout_ms, DIAL_TIMEOUT_MS);
    terms->index = (uint32_t)memory->index;
    terms->transports = served->transports;
    terms->failed_transports = memory->failed_transports;
    text_clean(terms->transport_note, sizeof terms->transport_note, served->transport_note);
}

int session_reach(const struct memory *memory, unsigned effort, struct terms *terms,
                  struct error *error) {
    if (process_is_exiting() && !(effort & EFFORT_AT_EXIT))
        return error_set(error, -ENOTCONN, "the process is exiting");
    if (!process_is_exiting() && session_connect(effort, error) < 0)
        return -ENOTCONN;
    state_lock();
    const bool is_served = memory->index >= 0;
    if (is_served)
        read_terms(memory, terms);
    else if (connection.connected)
        explain_unserved(memory, error);
    else
        *error = connection.why_not;
    const bool must_show = admission_is_needed(memory);
    state_unlock();
    if (must_show)
        admission_seek(terms->session, memory);
    return is_served ? 0 : -ENOTCONN;
}

int session_await(unsigned effort, struct deadline *deadline, uint64_t limit_ms,
                  struct error *error) {
    const uint64_t deadline_ms = min_u64(deadline->at_ms, time_after(clock_ms(), limit_ms));
    /* Whoever starts daemons need not be willing to wait for one. */
    if (effort & EFFORT_SPAWN && !process_is_exiting() && session_connect(EFFORT_SPAWN, error) == 0)
        return 0;
    while (clock_ms() < deadline_ms && !process_is_exiting()) {
        if (deadline_pause(deadline, error) < 0)
            return -EINTR;
        if (session_connect(effort & EFFORT_SPAWN, error) == 0)
            return 0;
    }
    return -ENOTCONN;
}
