#include "daemon/broker/schedule/look.h"

#include "daemon/broker/quota/charge.h"

static bool is_alike(const struct look *a, const struct look *b) {
    return a->gauge == b->gauge && a->barred_by == b->barred_by && a->priority == b->priority &&
           a->is_for_space == b->is_for_space;
}

/* The one like it, or else the oldest. */
static struct look *place_of(struct memory *memory, const struct look *wanted) {
    struct look *oldest = memory->looks;
    for (struct look *look = memory->looks; look < memory->looks + LOOKS_KEPT; look++) {
        if (look->time_ms && is_alike(look, wanted))
            return look;
        oldest = look->time_ms < oldest->time_ms ? look : oldest;
    }
    return oldest;
}

/* Then it may have idle memory that others may not. */
static bool has_reservation(const struct payer *payer, const struct memory *memory) {
    FOR_EACH_QUOTA (quota, payer)
        if (quota->allowances[memory->index].reserve)
            return true;
    return false;
}

void look_note(const struct turn *turn) {
    struct waiter *waiter = turn->waiter;
    waiter->look = (struct look){.gauge = waiter->rest.gauge,
                                 .barred_by = waiter->rest.barred_by,
                                 .priority = waiter->priority,
                                 .is_for_space = turn->need.is_for_space,
                                 .found = excess(turn->need.bytes, turn->lacking)};
    if (turn->need.bytes >= BYTES_MAX || has_reservation(waiter->payer, turn->memory))
        return;
    waiter->look.time_ms = turn->memory->broker->now_ms;
    *place_of(turn->memory, &waiter->look) = waiter->look;
}

uint64_t look_gain(const struct waiter *waiter, uint64_t age_ms) {
    struct memory *memory = waiter->account->memory;
    const struct look *own = &waiter->look, *latest = place_of(memory, own);
    return own->time_ms && is_alike(latest, own) &&
                   memory->broker->now_ms <= latest->time_ms + age_ms
               ? excess(latest->found, own->found)
               : UINT64_MAX;
}
