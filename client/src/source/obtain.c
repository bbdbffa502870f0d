#include "client/src/source/obtain.h"

#include <errno.h>

#include "client/src/base/background.h"
#include "client/src/base/callbacks.h"
#include "client/src/base/state.h"
#include "client/src/remote/credit.h"
#include "client/src/source/closing.h"
#include "client/src/source/lease.h"
#include "client/src/source/pages.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"

/* Were all waiting requests to allocate at once, a restart would undo the daemon's limits. */
enum { RESTART_GRACE_MS = 3000 };

/* For when there is no daemon to lease from; `error` says why. */
static int go_without(struct memory *memory, enum daemon_mode mode, struct error *error) {
    if (mode == DAEMON_REQUIRE)
        return error_prefix(error, -ENODEV, "daemon=require, but ");
    state_lock();
    const bool must_tell = !memory->told_local && !process_is_exiting();
    memory->told_local = true;
    state_unlock();
    if (must_tell)
        log_warning("allocating %s locally, unshared (daemon=off silences this): %s", memory->name,
                    error->text);
    return 0;
}

int source_open(struct memory *memory, const struct options *options, struct error *error) {
    const enum daemon_mode mode = (enum daemon_mode)options->daemon;
    const int r = background_start(error);
    if (r < 0 || mode == DAEMON_OFF)
        return r;
    struct terms terms;
    if (session_reach(memory, effort_of(mode), &terms, error) < 0)
        return go_without(memory, mode, error);
    Wire__Transport transport;
    return transport_choose(memory, (enum transport)options->transport, &terms, &transport, error);
}

/* Returns -EAGAIN if a session has begun since we found none: its list of what we keep has gone
 * without this segment. */
static int add_own_mapping(const struct lease_request *request, uint64_t size,
                           struct mapping **added, struct error *error) {
    const bool is_counted = request->mode != DAEMON_OFF && !process_is_exiting();
    if (is_counted && request->memory->index >= 0)
        return -EAGAIN;
    struct mapping *mapping = *added = mapping_new(request->memory, size);
    if (!mapping)
        return out_of_host_memory(error);
    mapping->transport = WIRE__TRANSPORT__TRANSPORT_LOCAL;
    mapping->is_local = mapping->began_local = true;
    mapping->is_for_wake = request->wake_bytes > 0;
    mapping->is_counted = is_counted;
    mapping->id = ++mappings.last_own_id;
    mapping->custom = request->custom;
    if (request->custom)
        request->custom->segments++;
    return 0;
}

/* What sleeps has been counted all along. */
static int check_credit(const struct lease_request *request, uint64_t size, struct error *error) {
    return request->mode == DAEMON_OFF || request->wake_bytes > 0 || process_is_exiting()
               ? 0
               : credit_check(request->memory, size, error);
}

static int allocate_size(const struct lease_request *request, uint64_t size,
                         struct mapping **mapping, struct error *error) {
    state_lock();
    int r = check_credit(request, size, error);
    if (r == 0)
        r = add_own_mapping(request, size, mapping, error);
    state_unlock();
    if (r == 0 && (r = request_open(request, *mapping, error)) < 0)
        mapping_discard(*mapping);
    return r;
}

static int allocate_pages(const struct lease_request *request, struct mapping **first,
                          struct error *error) {
    struct list pages = LIST_INIT(pages);
    struct mapping *page;
    state_lock();
    int r = check_credit(request, request->sizes.least, error);
    for (uint64_t i = 0; r == 0 && i < request_page_count(request); i++)
        if ((r = add_own_mapping(request, request->pages->range->page_size, &page, error)) == 0)
            list_append(&pages, &page->queue_link);
    state_unlock();
    while (r < 0 && (page = LIST_POP(&pages, struct mapping, queue_link)))
        mapping_discard(page);
    if (r < 0)
        return r;
    *first = LIST_FIRST(&pages, struct mapping, queue_link);
    list_remove(&pages);
    return pages_open(request, *first, error);
}

static int allocate_locally(const struct lease_request *request, struct mapping **mapping,
                            struct error *error) {
    if (request->pages)
        return allocate_pages(request, mapping, error);
    const int r = allocate_size(request, request->sizes.preferred, mapping, error);
    if (!is_shortage(r) || request->sizes.least == request->sizes.preferred)
        return r;
    return allocate_size(request, request->sizes.least, mapping, error);
}

/* Returns -ENOTCONN if there is no daemon, or none has come back in time. */
static int lease_across_restarts(const struct lease_request *request, struct mapping **mapping,
                                 struct error *error) {
    for (;;) {
        int r = lease_segment(request, mapping, error);
        const bool is_lost =
            r == -ECONNRESET || (r == -ENOTCONN && request->deadline->has_met_daemon);
        request->deadline->has_met_daemon = r != -ENOTCONN && !is_lost;
        if (!is_lost)
            return r;
        const uint64_t limit_ms = request->mode == DAEMON_REQUIRE ? TIME_NEVER : RESTART_GRACE_MS;
        if ((r = session_await(effort_of(request->mode), request->deadline, limit_ms, error)) < 0)
            return r;
    }
}

/* Returns -EAGAIN after a pause, or else the refusal that `error` has. */
static int await_daemon(const struct lease_request *request, struct error *error) {
    struct deadline *deadline = request->deadline;
    if (request->only_if_spare || request->may_wait || request->can_make_room ||
        (deadline->daemon_wait_ms == 0 && deadline_left_ms(deadline) == 0))
        return -EDQUOT;
    const uint64_t started_ms = clock_ms();
    const int r = deadline_pause(deadline, error);
    deadline->daemon_wait_ms =
        excess(deadline->daemon_wait_ms, min_u64(clock_ms() - started_ms, RESTART_GRACE_MS));
    return r < 0 ? r : -EAGAIN;
}

static int obtain(struct lease_request *request, struct mapping **mapping, struct error *error) {
    int r;
    do {
        request->was_local = false;
        if (request->mode != DAEMON_OFF) {
            r = lease_across_restarts(request, mapping, error);
            if (r != -ENOTCONN || (r = go_without(request->memory, request->mode, error)) < 0)
                return r;
        }
        request->was_local = true;
        if ((r = allocate_locally(request, mapping, error)) == -EDQUOT)
            r = await_daemon(request, error);
    } while (r == -EAGAIN);
    return r;
}

int source_obtain(struct lease_request *request, struct mapping **mapping, struct error *error) {
    struct asker asker;
    /* The interrupt function may want the GIL, which a callback may hold while it waits for a lock
     * of the counted program's allocator. */
    if (asker_enter(&asker) && request->claim)
        request->deadline->next_poll_ms = TIME_NEVER;
    const int r = obtain(request, mapping, error);
    asker_leave(&asker);
    return r;
}
