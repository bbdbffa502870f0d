/* Waking. Each piece is leased by itself, and is filled while the next one is waited for. */
#include "client/src/swap/wake.h"

#include <string.h>

#include "client/src/gpu/failure.h"
#include "client/src/source/asleep.h"
#include "client/src/swap/claim.h"
#include "client/src/swap/transfer.h"
#include "client/src/swap/views.h"
#include "common/clock.h"
#include "common/log.h"

enum { POLL_MS = 50, OPERATOR_WAIT_MS = 10000 };

static bool is_to_wake(const struct piece *piece, const struct swap_set *set) {
    return piece->set == set && piece_is_wanted(piece);
}

/* The largest that sleeps on the first GPU, so that all wakers take GPUs in one order. */
static struct piece *next_asleep(const struct swap_set *set, uint64_t *asleep_there) {
    struct piece *next = NULL;
    uint64_t asleep[GPU_DEVICES_MAX] = {0};
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link) {
        if (piece->handle || !is_to_wake(piece, set))
            continue;
        asleep[piece->memory->device] += piece->size;
        if (!next ||
            (piece->memory == next->memory
                 ? piece->size > next->size
                 : memcmp(piece->memory->gpu.uuid, next->memory->gpu.uuid, WIRE_UUID_BYTES) < 0))
            next = piece;
    }
    *asleep_there = next ? asleep[next->memory->device] : 0;
    return next;
}

static int start_filling(struct mover *mover, struct piece *piece) {
    if (piece->contents == ON_DEVICE || piece->filled_in == mover->round)
        return 0;
    const int status = transfer_in(mover, piece);
    piece->filled_in = status == 0 ? mover->round : 0;
    return status;
}

/* The scope is kept for as long as the pieces are of one GPU. */
struct visit {
    struct mover *mover; /* or NULL */
    struct gpu_scope scope;
};

static void end_visit(struct visit *visit) {
    if (visit->mover)
        gpu_leave(&visit->scope);
    visit->mover = NULL;
}

static int visit_gpu(struct visit *visit, int device) {
    if (visit->mover && visit->mover->device == device)
        return 0;
    end_visit(visit);
    return mover_enter(&visit->mover, &visit->scope, device, true);
}

/* It lets go of the engine's lock meanwhile, so the piece may be freed, and others may leave. */
static int fetch(struct visit *visit, struct piece *piece, uint64_t asleep,
                 struct deadline *deadline, struct error *error) {
    const uint64_t serial = piece->serial, size = piece->size;
    struct allocation allocation = {.properties = piece->properties, .is_in_scope = true};
    /* A daemon that has gone may be restarting, and a wake needs none. */
    const enum daemon_mode mode = piece->set->mode;
    const struct lease_request request = {.memory = piece->memory,
                                          .mode = mode == DAEMON_SPAWN ? DAEMON_AUTO : mode,
                                          .deadline = deadline,
                                          .wake_bytes = asleep,
                                          .waits_for_sleep = true};
    int status = visit_gpu(visit, piece->memory->device);
    if (status != 0)
        return cuda_failure(error, "the GPU cannot be used", status);
    engine_unlock();
    const int r = allocation_obtain(&allocation, size, request, error);
    engine_lock();
    if (r < 0)
        return r;
    if (!(piece = piece_by_serial(serial))) {
        allocation_give_back(&allocation);
        return 0;
    }
    lease_wake(piece->lease, allocation.lease);
    piece_set_handle(piece, allocation.handle);
    /* A failure here is met again, or made good, when the set is completed. */
    if (visit->mover->context == visit->scope.context)
        start_filling(visit->mover, piece);
    return 0;
}

static bool is_whole(const struct piece *piece) {
    bool is_open = piece->contents == ON_DEVICE && !piece->scratch.address;
    LIST_FOR_EACH (struct view, view, &piece->views, link)
        is_open &= view->has_access;
    return is_open;
}

static int complete_on(struct visit *visit, const struct swap_set *set, int device) {
    int status = 0;
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link)
        if (status == 0 && piece->memory->device == device && !is_whole(piece) &&
            is_to_wake(piece, set) && (status = visit_gpu(visit, device)) == 0 &&
            (status = views_open(piece)) == 0)
            status = start_filling(visit->mover, piece);
    if (status != 0)
        return status;
    /* Even with nothing to fill, a sleep that failed may still be reading. */
    status = visit->mover && visit->mover->device == device ? mover_wait(visit->mover, 0) : 0;
    if (status != 0 || (status = mover_drain(device)) != 0)
        return status;
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link) {
        if (status == 0 && piece->memory->device == device && is_to_wake(piece, set)) {
            piece->contents = ON_DEVICE;
            status = views_close_scratch(piece);
        }
    }
    return status;
}

static int complete(struct visit *visit, const struct swap_set *set, struct error *error) {
    /* Another thread may have found the context ended, and begun with the next. */
    if (visit->mover && visit->mover->context != visit->scope.context)
        end_visit(visit);
    int status = 0;
    for (int device = 0; device < GPU_DEVICES_MAX && status == 0; device++)
        status = set->devices >> device & 1 ? complete_on(visit, set, device) : 0;
    return status ? cuda_failure(error, "the memory cannot be brought back", status) : 0;
}

/* With the engine's lock, which it has again when all are back. */
static int fetch_all(struct swap_set *set, struct deadline *deadline, struct error *error) {
    struct visit visit = {0};
    uint64_t asleep;
    bool has_moved = false;
    int r = 0;
    set->has_waker = true;
    for (struct piece *piece; r == 0 && (piece = next_asleep(set, &asleep)); has_moved = true)
        r = fetch(&visit, piece, asleep, deadline, error);
    if (r == 0)
        r = complete(&visit, set, error);
    end_visit(&visit);
    set->has_waker = false;
    pthread_cond_broadcast(&engine.waker_left);
    if (has_moved)
        engine_note_change();
    return r;
}

/* Behind a gate the deadline is only for memory that cannot sleep, and the other has its own. */
static int await_other_waker(const struct swap_set *set, struct deadline *deadline,
                             struct error *error) {
    int r = 0;
    while (set->has_waker && r == 0) {
        const uint64_t until_ms = clock_ms() + POLL_MS;
        const struct timespec until = {(time_t)(until_ms / 1000),
                                       (long)(until_ms % 1000) * 1000000};
        if (pthread_cond_clockwait(&engine.waker_left, &engine.lock, CLOCK_MONOTONIC, &until) == 0)
            continue;
        engine_unlock();
        r = set->front->pause || deadline_left_ms(deadline) > 0
                ? deadline_poll(deadline, error)
                : error_set(error, -ENOMEM, "another thread still waits for room to wake in");
        engine_lock();
    }
    return r;
}

int swap_wake(struct swap_set *set, struct deadline *deadline, struct error *error) {
    engine_lock();
    int r = await_other_waker(set, deadline, error);
    if (r == 0 && set->is_quiet) {
        r = fetch_all(set, deadline, error);
        set->is_quiet = r < 0;
        engine_report();
    }
    engine_unlock();
    return r;
}

void sets_fetch(void) {
    engine_lock();
    for (struct swap_set *set = LIST_FIRST(&engine.sets, struct swap_set, link), *next; set;
         set = next) {
        struct deadline deadline = deadline_start(OPERATOR_WAIT_MS);
        deadline.next_poll_ms = TIME_NEVER; /* this is no thread of the program's */
        struct error error;
        if (set->is_quiet && !set->has_waker && fetch_all(set, &deadline, &error) < 0)
            log_warning("the wake that was asked for has failed: %s", error.text);
        next = LIST_NEXT(&engine.sets, set, struct swap_set, link);
        set_free_if_done(set);
    }
    engine_report();
    engine_unlock();
}
