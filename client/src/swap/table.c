#include "client/src/swap/table.h"

#include <stdio.h>
#include <stdlib.h>

#include "client/src/base/state.h"
#include "client/src/remote/sleep.h"
#include "common/clock.h"

struct engine engine = {.lock = PTHREAD_MUTEX_INITIALIZER,
                        .waker_left = PTHREAD_COND_INITIALIZER,
                        .sets = LIST_INIT(engine.sets),
                        .pieces = LIST_INIT(engine.pieces)};

void engine_init(void) {
    engine = (struct engine){.lock = PTHREAD_MUTEX_INITIALIZER,
                             .waker_left = PTHREAD_COND_INITIALIZER,
                             .sets = LIST_INIT(engine.sets),
                             .pieces = LIST_INIT(engine.pieces)};
}

void engine_lock(void) {
    pthread_mutex_lock(&engine.lock);
}

void engine_unlock(void) {
    pthread_mutex_unlock(&engine.lock);
}

void engine_note_change(void) {
    state_lock();
    sleep_orders.changed_ms = clock_ms();
    if (!sleep_orders.must_report)
        pthread_cond_signal(&sleep_orders.arrived);
    sleep_orders.must_report = sleep_orders.must_prepare = true;
    state_unlock();
}

struct piece *piece_by_serial(uint64_t serial) {
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link)
        if (piece->serial == serial)
            return piece;
    return NULL;
}

bool piece_is_wanted(const struct piece *piece) {
    if (piece->owns_lease)
        return true;
    state_lock();
    const bool is_held = piece->lease->state == MAPPING_HELD;
    state_unlock();
    return is_held;
}

void piece_set_handle(struct piece *piece, gpu_handle handle) {
    piece->handle = handle;
    if (piece->set->front->replaced)
        piece->set->front->replaced(piece->set->owner, piece, handle);
}

void piece_drop_copy(struct piece *piece) {
    copy_drop(piece->copy);
    piece->copy = NULL;
    piece->copy_is_constant = false;
}

void set_free_if_done(struct swap_set *set) {
    if (!set->is_closed || set->piece_count > 0 || set->has_waker)
        return;
    list_remove(&set->link);
    free(set);
}

/* ---- What the daemon is told ---- */

static void count_resident(struct sleep_figures *figures, const struct piece *piece) {
    figures->resident += piece->size;
    if (!figures->reason[0])
        snprintf(figures->reason, sizeof figures->reason, "%s",
                 piece->pinned_for ? piece->pinned_for : "its program has marked it resident");
}

/* The daemon takes all that a process with a gate holds for movable, unless it is told otherwise.
 */
static void count_fixed(struct sleep_figures *figures, int device) {
    uint64_t bytes = 0;
    state_lock();
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link)
        if (mapping->memory == engine.memories[device] && mapping->state == MAPPING_HELD &&
            (mapping->is_fixed || (mapping->address && !mapping->piece)))
            bytes += mapping->size;
    state_unlock();
    figures->resident += bytes;
    if (bytes > 0 && !figures->reason[0])
        snprintf(figures->reason, sizeof figures->reason, "%s",
                 "it is in arrays, graphs, or pools that cannot move");
}

static struct sleep_figures figures_of(int device) {
    struct sleep_figures figures = {.copied_out = engine.copied_out[device],
                                    .copied_in = engine.copied_in[device]};
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link) {
        if (piece->memory->device != device || !piece->handle || piece->set->hold[0])
            continue;
        if (piece_stays(piece))
            count_resident(&figures, piece);
        else if (piece->set->is_quiet && !piece->set->is_closed)
            figures.consented += piece->size;
    }
    LIST_FOR_EACH (struct swap_set, set, &engine.sets, link) {
        if (!(set->devices >> device & 1))
            continue;
        figures.is_gated |= set->front->pause != NULL;
        if (set->hold[0] && set->front->pause)
            figures.resident = UINT64_MAX;
        if (set->hold[0])
            snprintf(figures.reason, sizeof figures.reason, "%s", set->hold);
    }
    if (figures.is_gated && figures.resident != UINT64_MAX)
        count_fixed(&figures, device);
    return figures;
}

void engine_report(void) {
    for (int device = 0; device < GPU_DEVICES_MAX; device++)
        if (engine.memories[device])
            sleep_report(engine.memories[device], figures_of(device));
}

void swap_report(void) {
    engine_lock();
    engine_report();
    engine_unlock();
}
