#include "client/src/source/lease.h"

#include <errno.h>
#include <string.h>

#include "client/src/backing/ipc.h"
#include "client/src/base/state.h"
#include "client/src/remote/call.h"
#include "client/src/source/closing.h"
#include "client/src/source/handback.h"
#include "client/src/source/pages.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"

/* One request, over all the leases that it takes. */
struct attempt {
    const struct lease_request *request;
    struct terms terms;
    Wire__Transport transport;
    bool driver_refused;
    uint64_t driver_free, most_driver_free;
};

static const char *transport_name(Wire__Transport transport) {
    return transport == WIRE__TRANSPORT__TRANSPORT_IPC     ? "ipc"
           : transport == WIRE__TRANSPORT__TRANSPORT_VMM   ? "vmm"
           : transport == WIRE__TRANSPORT__TRANSPORT_MEMFD ? "memfd"
                                                           : "local";
}

/* Host memory ignores ipc and vmm, so that one GPUCACHE_OPTIONS serves all pools. */
static uint32_t transports_wanted(const struct memory *memory, enum transport option) {
    if (option == TRANSPORT_LOCAL)
        return WIRE__TRANSPORT__TRANSPORT_LOCAL;
    if (memory->device < 0)
        return WIRE__TRANSPORT__TRANSPORT_MEMFD | WIRE__TRANSPORT__TRANSPORT_LOCAL;
    if (option == TRANSPORT_EXPORTABLE)
        return WIRE__TRANSPORT__TRANSPORT_IPC | WIRE__TRANSPORT__TRANSPORT_LOCAL;
    if (option == TRANSPORT_AUTO)
        return WIRE__TRANSPORT__TRANSPORT_IPC | WIRE__TRANSPORT__TRANSPORT_VMM |
               WIRE__TRANSPORT__TRANSPORT_LOCAL;
    return option == TRANSPORT_IPC ? WIRE__TRANSPORT__TRANSPORT_IPC
                                   : WIRE__TRANSPORT__TRANSPORT_VMM;
}

static bool is_one(uint32_t transports) {
    return __builtin_popcount(transports) == 1;
}

/* The bits are in order of preference. */
static Wire__Transport best_of(uint32_t transports) {
    return (Wire__Transport)(transports & -transports);
}

static int explain_unusable(const struct terms *terms, uint32_t wanted, struct error *error) {
    if (terms->transport_note[0])
        error_append(error, " (%s)", terms->transport_note);
    error_append(error, is_one(wanted) ? "; leave the choice to transport=auto"
                                       : "; see the daemon's log, or set daemon=off");
    return -ENODEV;
}

int transport_choose(const struct memory *memory, enum transport option, const struct terms *terms,
                     Wire__Transport *chosen, struct error *error) {
    const uint32_t wanted = transports_wanted(memory, option);
    *chosen =
        best_of(wanted & terms->transports & ~(is_one(wanted) ? 0 : terms->failed_transports));
    if (*chosen)
        return 0;
    if (is_one(wanted))
        error_set(error, 0, "the daemon does not offer this process transport=%s for %s",
                  transport_name(best_of(wanted)), memory->name);
    else
        error_set(error, 0, "none of the daemon's transports for %s works here", memory->name);
    return explain_unusable(terms, wanted, error);
}

/* `error` says what failed. Returns -EAGAIN if the next transport is to be tried. */
static int give_up_transport(const struct attempt *attempt, struct error *error) {
    struct memory *memory = attempt->request->memory;
    /* A handle also fails if its daemon has just died, which is no fault of the transport. */
    session_synchronize();
    const uint32_t wanted = transports_wanted(memory, attempt->request->transport);
    state_lock();
    const bool is_current = attempt->terms.session == connection.session;
    const bool is_news = !(memory->failed_transports & attempt->transport);
    if (is_current && !is_one(wanted))
        memory->failed_transports |= attempt->transport;
    state_unlock();
    if (!is_current)
        return session_lost(error);
    error_prefix(error, 0,
                 "transport=%s does not work for %s: ", transport_name(attempt->transport),
                 memory->name);
    if (is_one(wanted))
        return explain_unusable(&attempt->terms, wanted, error);
    if (is_news)
        log_warning("%s; going on with the next transport", error->text);
    return -EAGAIN;
}

/* The daemon cannot see what else takes the device's memory, so it is told and makes room. */
static int tell_driver_refused(struct attempt *attempt, struct error *error) {
    const struct lease_request *request = attempt->request;
    /* Asking the driver takes a context, and none may be made behind a counted program's back. */
    const bool may_ask = !request->claim || gpu_find_context(request->memory->device) >= 0;
    attempt->driver_free = may_ask ? memory_driver_free(request->memory) : 0;
    const bool is_progress =
        !attempt->driver_refused || attempt->driver_free > attempt->most_driver_free;
    attempt->driver_refused = true;
    attempt->most_driver_free = max_u64(attempt->most_driver_free, attempt->driver_free);
    if (is_progress)
        return -EAGAIN;
    if (request->only_if_spare)
        return -ENOMEM;
    if (request_wait_ms(request) > 0)
        return deadline_pause(request->deadline, error) < 0 ? -EINTR : -EAGAIN;
    error_append(error,
                 "; the daemon has made what room it can, and %s is free: programs that do not "
                 "use it may hold the rest",
                 BYTES(attempt->driver_free));
    return -ENOMEM;
}

static int read_grant(const struct lease_request *request, const Wire__Grant *grant,
                      struct mapping *mapping, struct error *error) {
    if (mapping->size < request->sizes.least)
        return error_set(error, -EIO, "the daemon's grant has the wrong size");
    if (mapping->transport != WIRE__TRANSPORT__TRANSPORT_IPC || mapping->address)
        return 0;
    if (grant->handle.len != WIRE_HANDLE_BYTES)
        return error_set(error, -EIO, "the daemon's grant has no cudaIpc handle");
    memcpy(mapping->handle, grant->handle.data, WIRE_HANDLE_BYTES);
    return 0;
}

static int open_grant(struct attempt *attempt, const struct call *call, struct error *error) {
    struct mapping *mapping = call->mapping;
    const struct lease_request *request = attempt->request;
    int r = request->pages ? pages_open(request, mapping, error)
                           : read_grant(request, call->answer->grant, mapping, error);
    if (request->pages)
        return r == -ENOMEM ? tell_driver_refused(attempt, error) : r;
    if (r == 0 && (r = request_open(request, mapping, error)) == 0) {
        mapping_open_on_peers(mapping);
        return 0;
    }
    /* Handed back, or the daemon would count a lease that we do not know. */
    if (attempt->transport == WIRE__TRANSPORT__TRANSPORT_LOCAL) {
        mapping_discard(mapping);
        return r == -ENOMEM ? tell_driver_refused(attempt, error) : r;
    }
    source_hand_back(mapping, &(struct fence_set){0});
    source_flush(attempt->request->memory, false);
    return r == -EIO ? give_up_transport(attempt, error) : r;
}

static int read_refusal(const struct attempt *attempt, const struct call *call,
                        struct error *error) {
    const int r = call_result(call, WIRE__MESSAGE__BODY_GRANT, error);
    if (r == -EIO && attempt->transport != WIRE__TRANSPORT__TRANSPORT_LOCAL)
        return give_up_transport(attempt, error);
    const bool is_known =
        is_shortage(r) || r == -EDEADLK || r == -EINTR || r == -ECONNRESET || r == -EACCES;
    return is_known ? r : -EIO;
}

static int lease_once(struct attempt *attempt, struct mapping **mapping, struct error *error) {
    const struct lease_request *request = attempt->request;
    state_lock();
    const bool is_understood = !request->pages || request->memory->counts_pages;
    state_unlock();
    if (!is_understood)
        return error_set(error, -EIO, "the daemon is too old to count pages; upgrade it");
    Wire__Lease body = WIRE__LEASE__INIT;
    body.memory = attempt->terms.index;
    body.transport = attempt->transport;
    body.size = attempt->driver_refused ? request->sizes.least : request->sizes.preferred;
    body.min_size = request->sizes.least;
    body.wait_ms = request_wait_ms(request);
    body.only_if_spare = body.from_others = request->only_if_spare;
    body.may_wait = request->may_wait;
    body.wake_bytes = request->wake_bytes;
    body.waits_for_sleep = request->waits_for_sleep;
    body.driver_refused = attempt->driver_refused;
    body.driver_free = attempt->driver_free;
    if (request->pages)
        body.page_size = request->pages->range->page_size;
    struct call call = {.page_count = request_page_count(request),
                        .memory = request->memory,
                        .transport = attempt->transport,
                        .deadline = request->deadline};
    Wire__Message message = WIRE_MESSAGE(LEASE, lease, 0, &body);
    if (request->waits_for_sleep)
        session_call_patiently(attempt->terms.session, &message, &call);
    else
        session_call(attempt->terms.session, &message, &call,
                     time_after(body.wait_ms, attempt->terms.timeout_ms));
    if ((*mapping = call.mapping))
        call.mapping->is_for_wake = request->wake_bytes > 0;
    const int r =
        call.mapping ? open_grant(attempt, &call, error) : read_refusal(attempt, &call, error);
    wire_message_free(call.answer);
    return r < 0 && request->deadline->is_interrupted ? deadline_poll(request->deadline, error) : r;
}

int lease_segment(const struct lease_request *request, struct mapping **mapping,
                  struct error *error) {
    struct attempt attempt = {.request = request};
    /* Only the daemon can make others sleep. */
    const unsigned effort =
        effort_of(request->mode) | (request->waits_for_sleep ? EFFORT_AT_EXIT : 0);
    int r;
    do {
        r = session_reach(request->memory, effort, &attempt.terms, error);
        if (r == 0)
            r = transport_choose(request->memory, request->transport, &attempt.terms,
                                 &attempt.transport, error);
        if (r == 0)
            r = lease_once(&attempt, mapping, error);
    } while (r == -EAGAIN);
    return r;
}
