/* Putting pieces to sleep. A piece's contents are safe elsewhere before any of it is unmapped, and
 * whatever fails after that is made good by the wake. */
#include <stdlib.h>
#include <string.h>

#include "client/src/gpu/failure.h"
#include "client/src/source/asleep.h"
#include "client/src/swap/choice.h"
#include "client/src/swap/digests.h"
#include "client/src/swap/swapper.h"
#include "client/src/swap/transfer.h"
#include "client/src/swap/views.h"

/* Writing out delays whoever waits now, and may take new host memory. */
enum { COST_OUT = 3, COST_IN = 1 };

struct plan {
    struct memory *memory;
    struct mover *mover;
    struct candidate *candidates;
    size_t count, chosen;
    struct part *parts;
    struct digest_job *jobs;
    uint64_t room;  /* for new copies */
    uint64_t given; /* so far */
    struct error *why_less;
};

/* ---- What it would cost ---- */

static bool may_sleep(const struct piece *piece, const struct memory *memory) {
    return piece->memory == memory && piece->handle && piece->set->is_quiet &&
           !piece->set->is_closed && !piece_stays(piece) && piece_is_wanted(piece);
}

static bool find_candidates(struct plan *plan) {
    size_t most = 1;
    uint64_t parts = 1;
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link) {
        most++;
        parts += piece_parts(piece);
    }
    plan->candidates = calloc(most, sizeof *plan->candidates);
    plan->jobs = calloc(most, sizeof *plan->jobs);
    struct part *next = plan->parts = calloc(parts, sizeof *plan->parts);
    if (!plan->candidates || !plan->jobs || !next)
        return false;
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link) {
        if (may_sleep(piece, plan->memory))
            plan->candidates[plan->count++] = (struct candidate){piece->size, 0, piece, next};
        next += piece_parts(piece);
    }
    return true;
}

static bool is_saved(const struct piece *piece) {
    return piece->contents != ON_DEVICE || piece->tag == PIECE_DISCARDABLE ||
           piece->copy_is_constant;
}

static void take_digests(struct plan *plan, uint64_t bytes) {
    size_t count = 0;
    for (size_t i = 0; i < plan->count; i++)
        bytes = excess(bytes, is_saved(plan->candidates[i].piece) ? plan->candidates[i].size : 0);
    for (size_t i = 0; bytes > 0 && i < plan->count; i++) {
        struct piece *piece = plan->candidates[i].piece;
        char *address;
        if (!is_saved(piece) && piece->set->uses_digests && digests_work(plan->mover) &&
            views_reach(piece, false, &address) == 0)
            plan->jobs[count++] =
                (struct digest_job){address, piece->size, plan->candidates[i].parts};
    }
    digests_take(plan->mover, plan->jobs, count);
}

static uint64_t cost_of(const struct candidate *candidate) {
    const struct piece *piece = candidate->piece;
    if (is_saved(piece))
        return piece->contents == ON_DEVICE && piece->tag != PIECE_DISCARDABLE
                   ? COST_IN * piece->size
                   : 0;
    uint64_t cost = 0;
    for (uint64_t i = 0; i < piece_parts(piece); i++) {
        const struct part now = candidate->parts[i];
        const bool is_unchanged = piece->copy && parts_are_equal(now, piece->copy->parts[i]);
        cost += now.kind == PART_ZERO ? 0 : is_unchanged ? COST_IN : COST_IN + COST_OUT;
    }
    return cost * PART_BYTES;
}

static bool needs_copy(const struct candidate *candidate) {
    return !is_saved(candidate->piece) && candidate->cost > 0;
}

/* ---- Host memory ---- */

static uint64_t lacking_bytes(struct plan *plan) {
    uint64_t bytes = 0;
    for (const struct candidate *c = plan->candidates; c < plan->candidates + plan->chosen; c++)
        if (needs_copy(c) && !c->piece->copy && !(c->piece->copy = copy_take_dropped(c->size)))
            bytes += c->size;
    return bytes;
}

/* The copies of pieces that stay awake only save time. */
static void give_up_spare_copies(struct plan *plan, uint64_t bytes) {
    LIST_FOR_EACH (struct piece, piece, &engine.pieces, link) {
        bool is_spare = bytes > 0 && piece->copy && piece->contents == ON_DEVICE;
        for (size_t i = 0; is_spare && i < plan->chosen; i++)
            is_spare = plan->candidates[i].piece != piece;
        if (is_spare && mover_drain(piece->memory->device) == 0) {
            bytes = excess(bytes, piece->size);
            piece_drop_copy(piece);
            piece->wants_no_copy = true;
        }
    }
    lacking_bytes(plan);
    struct copy *copy;
    while ((copy = copy_take_dropped(0)) && copy_free(copy))
        continue;
    copy_drop(copy);
}

static void reserve_copies(struct plan *plan) {
    uint64_t lacking = lacking_bytes(plan);
    if (lacking == 0 || (plan->room = copies_reserve(lacking, false, plan->why_less)) == lacking)
        return;
    give_up_spare_copies(plan, lacking - plan->room);
    plan->why_less->text[0] = '\0';
    plan->room = copies_reserve(lacking_bytes(plan), false, plan->why_less);
}

static bool provide_copy(struct plan *plan, struct piece *piece) {
    if (piece->copy || piece->size > plan->room)
        return piece->copy;
    plan->room -= piece->size;
    if (!(piece->copy = copy_new(piece->size)))
        out_of_host_memory(plan->why_less);
    return piece->copy;
}

/* ---- Leaving ---- */

static void note_saved(const struct candidate *candidate) {
    struct piece *piece = candidate->piece;
    if (needs_copy(candidate)) {
        memcpy(piece->copy->parts, candidate->parts, piece_parts(piece) * sizeof(struct part));
        piece->copy_is_constant = piece->tag == PIECE_CONSTANT;
        piece->contents = IN_COPY;
    } else if (piece->contents == ON_DEVICE) {
        piece->contents = piece->tag == PIECE_DISCARDABLE ? DISCARDED
                          : piece->copy_is_constant       ? IN_COPY
                                                          : ALL_ZERO;
    }
    piece->filled_in = 0;
}

static int leave(struct plan *plan, const struct candidate *candidate, unsigned lane) {
    struct piece *piece = candidate->piece;
    int status = mover_wait(plan->mover, lane);
    if (status != 0)
        return status;
    note_saved(candidate);
    if ((status = views_close(piece)) != 0 || (status = gpu_handle_release(piece->handle)) != 0)
        return status;
    piece_set_handle(piece, 0);
    lease_fall_asleep(piece->lease);
    plan->given += piece->size;
    return 0;
}

/* Each piece is copied while the one before it is given up. */
static int move_chosen(struct plan *plan) {
    const struct candidate *before = NULL;
    unsigned lane = 0;
    int status = 0;
    for (const struct candidate *c = plan->candidates;
         c < plan->candidates + plan->chosen && status == 0 && swapper_may_work(); c++) {
        if (needs_copy(c) && !provide_copy(plan, c->piece))
            continue;
        if (needs_copy(c))
            status = transfer_out(plan->mover, lane, c->piece, c->parts);
        lane = (lane + 1) % LANES;
        if (status == 0 && before)
            status = leave(plan, before, lane);
        before = c;
    }
    return status == 0 && before ? leave(plan, before, (lane + 1) % LANES) : status;
}

static int carry_out(struct plan *plan, uint64_t bytes) {
    int status = mover_drain(plan->mover->device); /* a wake may be filling some of them */
    if (status != 0)
        return status;
    take_digests(plan, bytes);
    if ((status = mover_drain(plan->mover->device)) != 0)
        return status;
    for (size_t i = 0; i < plan->count; i++)
        plan->candidates[i].cost = cost_of(&plan->candidates[i]);
    plan->chosen = candidates_choose(plan->candidates, plan->count, bytes);
    reserve_copies(plan);
    return move_chosen(plan);
}

uint64_t swap_sleep(struct memory *memory, uint64_t bytes, struct error *why_less) {
    struct plan plan = {.memory = memory, .why_less = why_less};
    why_less->text[0] = '\0';
    engine_lock();
    if (!find_candidates(&plan)) {
        out_of_host_memory(why_less);
    } else if (plan.count > 0) {
        struct gpu_scope scope;
        int status = mover_enter(&plan.mover, &scope, memory->device, false);
        if (status != 0 || (status = carry_out(&plan, bytes)) != 0)
            cuda_failure(why_less, "its memory cannot be moved", status);
        gpu_leave(&scope);
        copies_report();
        engine_note_change();
    }
    engine_report();
    engine_unlock();
    free(plan.candidates);
    free(plan.jobs);
    free(plan.parts);
    if (plan.given >= bytes)
        why_less->text[0] = '\0';
    return plan.given;
}
