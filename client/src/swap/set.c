/* What a front does with sets. */
#include <stdio.h>
#include <stdlib.h>

#include "client/src/base/state.h"
#include "client/src/swap/mover.h"
#include "client/src/swap/swapper.h"
#include "client/src/swap/table.h"

int swap_set_open(struct swap_set **opened, const struct swap_front *front, void *owner,
                  const struct options *options, struct error *error) {
    const int r = swapper_start(error);
    if (r < 0)
        return r;
    struct swap_set *set = calloc(1, sizeof *set);
    if (!set)
        return out_of_host_memory(error);
    set->front = front;
    set->owner = owner;
    set->mode = (enum daemon_mode)options->daemon;
    set->uses_digests = options->swap_digests;
    engine_lock();
    list_append(&engine.sets, &set->link);
    engine_unlock();
    *opened = set;
    return 0;
}

void swap_set_close(struct swap_set *set) {
    engine_lock();
    set->is_closed = true;
    set_free_if_done(set);
    engine_note_change();
    engine_unlock();
}

void swap_set_quiet(struct swap_set *set) {
    engine_lock();
    set->is_quiet = true;
    engine_note_change();
    engine_unlock();
}

bool swap_set_is_quiet(const struct swap_set *set) {
    return set->is_quiet;
}

void swap_set_hold(struct swap_set *set, const char *reason) {
    engine_lock();
    snprintf(set->hold, sizeof set->hold, "%s", reason ? reason : "");
    engine_note_change();
    engine_unlock();
}

void swap_stop_moves(void) {
    engine_lock();
    for (int device = 0; device < GPU_DEVICES_MAX; device++)
        mover_drain(device);
}

void swap_resume_moves(void) {
    engine_unlock();
}

void swap_note_fixed(struct mapping *lease) {
    state_lock();
    if (lease)
        lease->is_fixed = true;
    state_unlock();
    engine_note_change();
}

void swap_after_fork(void) {
    engine_init();
    copies_after_fork();
    movers_after_fork();
    swapper_after_fork();
}
