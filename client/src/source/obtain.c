/* Getting a segment: a lease from the daemon, or failing that the driver's own allocation. */
#include <errno.h>

#include "client/src/keeper.h"
#include "client/src/source/state.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

/* What a lease needs to know of the session, read at one instant. */
struct terms {
    uint64_t session, timeout_ms;
    uint32_t index;
};

/* Returns 0, or -ENOTCONN and why the daemon does not serve the memory. */
static int reach_daemon(struct memory *memory, enum daemon_mode mode, struct terms *terms,
                        struct error *error) {
    if (source.exiting)
        return error_set(error, -ENOTCONN, "the process is exiting");
    int r = session_connect(mode == DAEMON_REQUIRE, error);
    if (r < 0)
        return r;
    source_lock();
    *terms = (struct terms){source.session, memory->lease_timeout_ms + DIAL_TIMEOUT_MS,
                            (uint32_t)memory->index};
    if (!source.connected) {
        *error = source.why_not;
        r = -ENOTCONN;
    } else if (memory->index < 0) {
        const char *reason = source.dial.welcome->welcome->no_gpu_reason;
        r = error_set(error, -ENOTCONN, "the daemon does not serve %s (%s): %s", memory->name,
                      uuid_format(memory->gpu.uuid).text,
                      reason[0] ? CLEAN(reason) : "check its CUDA_VISIBLE_DEVICES");
    } else if (memory->import_fails && mode == DAEMON_AUTO) {
        r = error_set(error, -ENOTCONN, "the daemon's segments cannot be opened here");
    }
    source_unlock();
    return r;
}

/* For when there is no daemon to lease from; `error` says why. */
static int go_without(struct memory *memory, enum daemon_mode mode, struct error *error) {
    if (mode == DAEMON_REQUIRE)
        return error_prefix(error, -ENODEV, "daemon=require, but ");
    source_lock();
    const bool must_tell = !memory->told_local && !source.exiting;
    memory->told_local = true;
    source_unlock();
    if (must_tell)
        log_warning("allocating %s locally, unshared (daemon=off silences this): %s", memory->name,
                    error->text);
    return 0;
}

int source_open(struct memory *memory, enum daemon_mode mode, struct error *error) {
    source_lock();
    int r = source_start_thread(&source.has_keeper, keeper_run, "gpucache-keep", error);
    if (r == 0)
        r = source_start_thread(&source.has_closer, closer_run, "gpucache-close", error);
    source_unlock();
    struct terms terms;
    if (r < 0 || mode == DAEMON_OFF || reach_daemon(memory, mode, &terms, error) == 0)
        return r;
    return go_without(memory, mode, error);
}

static int open_grant(const struct order *order, const struct call *call, struct error *error) {
    struct mapping *mapping = call->mapping;
    int r = mapping->size < order->sizes.least
                ? error_set(error, -EIO, "the daemon's grant is too small")
                : mapping_open_granted(mapping, call->answer->grant, error);
    if (r == 0)
        return 0;
    /* Released, or the daemon would count a lease that we do not know. */
    source_lock();
    const bool is_current = mapping_is_current(mapping);
    order->memory->import_fails |= r == -EIO && is_current;
    source_unlock();
    source_hand_back(mapping, &(struct fence_set){0});
    source_flush(order->memory, false);
    return r == -EIO && (order->mode == DAEMON_AUTO || !is_current) ? -ENOTCONN : r;
}

static int read_refusal(const Wire__Refuse *refuse, struct error *error) {
    text_clean(error->text, sizeof error->text, refuse->report);
    const bool is_known =
        refuse->error == ENOMEM || refuse->error == EDQUOT || refuse->error == EDEADLK;
    return is_known ? -(int)refuse->error : -EIO;
}

static int lease(const struct order *order, struct mapping **mapping, struct error *error) {
    struct terms terms = {0};
    int r = reach_daemon(order->memory, order->mode, &terms, error);
    if (r < 0)
        return r;
    Wire__Lease body = WIRE__LEASE__INIT;
    body.memory = terms.index;
    body.size = order->sizes.preferred;
    body.min_size = order->sizes.least;
    body.wait_ms = order->wait_ms;
    body.only_if_spare = order->only_if_spare;
    body.may_wait = order->may_wait;
    struct call call = {.memory = order->memory};
    session_call(terms.session, &WIRE_MESSAGE(LEASE, lease, 0, &body), &call,
                 time_after(order->wait_ms, terms.timeout_ms));

    if (call.mapping)
        r = open_grant(order, &call, error);
    else if (call.answer && call.answer->body_case == WIRE__MESSAGE__BODY_REFUSE)
        r = read_refusal(call.answer->refuse, error);
    else
        r = error_set(error, -ENOTCONN,
                      "the daemon has gone, or does not answer; check that gpucached runs");
    *mapping = call.mapping;
    wire_message_free(call.answer);
    return r;
}

static int allocate_locally(const struct order *order, uint64_t size, struct mapping **mapping,
                            struct error *error) {
    source_lock();
    *mapping = mapping_new(order->memory, size);
    if (*mapping) {
        (*mapping)->is_local = true;
        (*mapping)->custom = order->custom;
        if (order->custom)
            order->custom->segments++;
    }
    source_unlock();
    if (!*mapping)
        return out_of_host_memory(error);
    const int r = mapping_open_local(*mapping, error);
    if (r < 0) {
        pthread_mutex_lock(&source.send_lock); /* a new session may be walking the list */
        source_lock();
        mapping_delete(*mapping);
        source_unlock();
        pthread_mutex_unlock(&source.send_lock);
    }
    return r;
}

int source_obtain(struct order *order, struct mapping **mapping, struct error *error) {
    order->was_local = false;
    if (order->mode != DAEMON_OFF) {
        int r = lease(order, mapping, error);
        if (r != -ENOTCONN || (r = go_without(order->memory, order->mode, error)) < 0)
            return r;
    }
    order->was_local = true;
    const int r = allocate_locally(order, order->sizes.preferred, mapping, error);
    if (r != -ENOMEM || order->sizes.least == order->sizes.preferred)
        return r;
    return allocate_locally(order, order->sizes.least, mapping, error);
}
