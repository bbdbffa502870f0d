/* When a trim, a close or an exit returns, the GPU memory that it gave up is the driver's, unless
 * somebody else wants it or holds it up. What is idle goes back by itself. */
#include "tests/simulation/world.h"

struct calm returns_begin(void) {
    const struct process *own = world.running;
    bool holds = !world.has_faults && own->calls == 1;
    FOR_EACH_PROCESS (process) {
        holds &= process->is_alive && !process->is_exiting;
        LIST_FOR_EACH (struct ask, ask, &process->asks, link)
            holds &= !ask->least;
    }
    return (struct calm){holds, world.disturbances, own->turns};
}

static bool has_lasted(struct calm calm) {
    return calm.holds && calm.disturbances == world.disturbances &&
           calm.turns == world.running->turns;
}

static bool was_last_its(const struct chunk *chunk) {
    return chunk->memory < HOST && chunk->last_user == world.running && !chunk->is_for_buffer;
}

void returns_judge_trim(struct calm calm, unsigned memory) {
    const bool is_judged = memory < HOST && has_lasted(calm);
    MAP_FOR_EACH (struct chunk, chunk, &world.chunks, number) {
        if (chunk->memory != memory || !was_last_its(chunk) || chunk_has_block(chunk))
            continue;
        EXPECT(!is_judged || chunk->is_overdue);
        chunk->is_overdue = true;
    }
    seen.trim_checked += is_judged;
}

void returns_judge_exit(struct calm calm) {
    if (!has_lasted(calm))
        return;
    MAP_FOR_EACH (struct chunk, chunk, &world.chunks, number)
        EXPECT(!was_last_its(chunk) || !chunk->is_daemons || chunk->is_overdue);
    seen.exit_checked++;
}

void returns_judge_decay(const struct process *process) {
    uint64_t held = 0, needed = 0;
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        held += process->holdings[memory].leased + process->holdings[memory].pending;
    LIST_FOR_EACH (struct view, view, &process->space.views, link)
        if (view->kind != VIEW_HANDLE && !view->chunk->is_copy &&
            view->chunk->last_user == process && chunk_has_block(view->chunk))
            needed += view->chunk->size;
    EXPECT(held == needed);
    seen.decay_checked++;
}
