#include "client/src/swap/upkeep.h"

#include "client/src/stream/context.h"
#include "client/src/stream/gate.h"
#include "client/src/swap/digests.h"
#include "client/src/swap/table.h"

/* Unpinning may wait for kernels, so it is done without the engine's lock. */
static bool free_dropped(void) {
    struct copy *copy;
    bool has_freed = false;
    while ((copy = copy_take_dropped(0))) {
        engine_unlock();
        const bool is_freed = copy_free(copy);
        engine_lock();
        if (!is_freed)
            break;
        has_freed = true;
    }
    copy_drop(copy);
    if (has_freed)
        copies_report();
    return !copy;
}

static bool has_pieces(int device) {
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link)
        if (piece->memory->device == device)
            return true;
    return false;
}

/* Returns false during a capture. */
static bool retire_movers(void) {
    for (int device = 0; device < GPU_DEVICES_MAX; device++) {
        if (!engine.memories[device] || has_pieces(device))
            continue;
        if (!contexts_enter_gate())
            return false;
        gpu_context context;
        void *pinned = mover_retire(device, &context);
        engine_unlock();
        if (pinned) {
            struct gpu_scope scope;
            gpu_enter(&scope, context);
            gpu_free_pinned(pinned);
            gpu_leave(&scope);
        }
        gate_leave();
        engine_lock();
    }
    return true;
}

void upkeep_shed(void) {
    engine_lock();
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link) {
        if (piece->contents != IN_COPY && mover_drain(piece->memory->device) == 0) {
            piece_drop_copy(piece);
            piece->wants_no_copy = true;
        }
    }
    if (!free_dropped())
        engine_note_change();
    engine_unlock();
}

static bool needs_preparing(const struct piece *piece) {
    if (piece->copy)
        return copy_needs_pinning(piece->copy);
    return !piece->wants_no_copy && piece->contents == ON_DEVICE && !piece_stays(piece) &&
           piece->tag != PIECE_DISCARDABLE && piece->set->mode != DAEMON_OFF &&
           piece_is_wanted(piece);
}

/* Touching and pinning take long, so a new copy is made without the engine's lock. */
static void provide_copy(struct piece *piece, gpu_context context) {
    const uint64_t serial = piece->serial, size = piece->size;
    if ((piece->copy = copy_take_dropped(size)))
        return;
    struct error ignored;
    engine_unlock();
    struct copy *copy = copies_reserve(size, true, &ignored) == size ? copy_new(size) : NULL;
    copies_report();
    if (copy)
        copy_pin(copy, context);
    engine_lock();
    piece = piece_by_serial(serial);
    if (!piece || piece->copy || !needs_preparing(piece)) {
        copy_drop(copy);
        return;
    }
    piece->copy = copy;
    piece->wants_no_copy = !copy;
}

/* Loading a kernel may wait for the device, which would spoil a capture. */
static enum upkeep prepare(struct piece *piece) {
    if (!contexts_enter_gate())
        return UPKEEP_BLOCKED;
    struct mover *mover;
    struct gpu_scope scope;
    const bool can = mover_enter(&mover, &scope, piece->memory->device, false) == 0 &&
                     mover_drain(mover->device) == 0;
    if (can && piece->set->uses_digests)
        digests_work(mover);
    gate_leave();
    if (can && piece->copy)
        copy_pin(piece->copy, mover->context);
    else if (can)
        provide_copy(piece, mover->context);
    gpu_leave(&scope);
    return can ? UPKEEP_MORE : UPKEEP_DONE;
}

enum upkeep upkeep_step(void) {
    enum upkeep result = UPKEEP_DONE;
    uint64_t without_context = 0;
    engine_lock();
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link) {
        if (without_context >> piece->memory->device & 1 || !needs_preparing(piece))
            continue;
        if ((result = prepare(piece)) != UPKEEP_DONE)
            break;
        without_context |= (uint64_t)1 << piece->memory->device;
    }
    if (result == UPKEEP_DONE && !(free_dropped() && retire_movers()))
        result = UPKEEP_BLOCKED;
    engine_unlock();
    return result;
}
