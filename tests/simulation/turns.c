/* Priorities and passing: who is ahead, and whom that holds back. */
#include <string.h>

#include "tests/simulation/tally.h"

#define TRANSIENT_BITS (BIT(USER_0) - 1)

/* ---- Priorities ---- */

/* The inner job first, and of the groups the highest. */
static int32_t narrowest(const int32_t *values, unsigned subjects, int32_t otherwise) {
    int32_t highest = UNSET;
    for (unsigned i = 0; i < SUBJECTS; i++) {
        const unsigned subject = i < JOBS ? JOBS - 1 - i : i;
        if (!(subjects & BIT(subject)) || values[subject] == UNSET)
            continue;
        if (subject < GROUP_0)
            return values[subject];
        highest = values[subject] > highest ? values[subject] : highest;
    }
    return highest != UNSET ? highest : values[EACH_USER] != UNSET ? values[EACH_USER] : otherwise;
}

int32_t turns_ceiling(unsigned subjects) {
    return narrowest(world.max_priorities, subjects, INT32_MAX);
}

static unsigned subjects_of(const struct ask *ask) {
    return ask->subjects | (is_job(ask) ? BIT(ask->process->place - WORKERS) : 0);
}

void turns_rank(struct ask *ask) {
    const int32_t wanted = narrowest(world.priorities, subjects_of(ask), 0),
                  ceiling = turns_ceiling(ask->subjects);
    ask->priority = wanted < ceiling ? wanted : ceiling;
    seen.priority_capped += wanted > ceiling;
    if (ask->is_wake) {
        ask->continues_wake = ask->process->kept_until_ms[ask->memory] > 0;
        ask->process->kept_until_ms[ask->memory] = 0;
    }
}

static bool is_ahead(const struct ask *a, const struct ask *b) {
    if (a->continues_wake || b->continues_wake)
        return a->continues_wake && (!b->continues_wake || a->serial < b->serial);
    const int64_t lead_ms =
        (int64_t)(b->arrival_ms - a->arrival_ms) + (a->priority - b->priority) * world.step_ms;
    return lead_ms != 0 ? lead_ms > 0 : a->serial < b->serial;
}

static struct ask *first_in_line(unsigned memory) {
    struct ask *first = NULL;
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, ask, &process->asks, link)
            if (asks_in(ask, memory) && (!first || is_ahead(ask, first)))
                first = ask;
    return first;
}

static bool is_shown_as(const struct ask *ask, const Wire__WaiterStats *row) {
    return ask->least && ask->process->pid == row->pid &&
           ask->arrival_ms + row->waited_ms == world.now_ms;
}

/* A row does not tell apart the requests that a process has made in one instant. */
static bool may_precede(const Wire__WaiterStats *a, const Wire__WaiterStats *b) {
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, ask, &process->asks, link)
            FOR_EACH_PROCESS (other)
                LIST_FOR_EACH (struct ask, later, &other->asks, link)
                    if (is_shown_as(ask, a) && is_shown_as(later, b) && is_ahead(ask, later))
                        return true;
    return false;
}

void turns_compare(const Wire__Stats *stats) {
    const Wire__WaiterStats *last = NULL;
    for (size_t i = 0; i < stats->n_waiters; i++) {
        const Wire__WaiterStats *row = stats->waiters[i];
        if (row->size == 0) /* it waits for a name */
            continue;
        EXPECT(!last || strcmp(last->memory, row->memory) != 0 || may_precede(last, row));
        last = row;
    }
}

/* ---- Passing ---- */

/* The processes and jobs that hold or reserve something, anywhere. */
static unsigned holders(void) {
    unsigned subjects = 0;
    FOR_EACH_PROCESS (process)
        for (unsigned memory = 0; memory < MEMORIES; memory++)
            subjects |= held_by(process, memory) ? process->subjects : 0;
    LIST_FOR_EACH (struct record, record, &world.records, link)
        subjects |= record->subjects;
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        for (unsigned subject = 0; subject < USER_0; subject++)
            if (world.rules[memory].reserves[subject])
                subjects |= BIT(subject) | (subject < JOBS ? world.job_notes[subject].subjects : 0);
    return subjects & TRANSIENT_BITS;
}

static bool is_later(unsigned subjects, const struct ask *first) {
    return !(subjects & TRANSIENT_BITS & ~first->emptied);
}

static bool has_buffer(const struct process *process) {
    LIST_FOR_EACH (struct record, record, &world.records, link)
        if (record->users & BIT(process->place))
            return true;
    return false;
}

/* Whether nothing but others' memory has ever been in its way. */
static bool surely_holds_back(struct ask *ask) {
    const struct rules *rules = &world.rules[ask->memory];
    for (unsigned subject = 0; subject < SUBJECTS; subject++)
        ask->is_doubtful |= subjects_of(ask) & BIT(subject) && rules->reserves[subject];
    ask->is_doubtful =
        ask->is_doubtful || is_alternative(ask) || ask->patience_ms <= world.now_ms ||
        may_be_held_back(ask) || ask->rules_version != world.rules_version ||
        (ask->memory < HOST && world.has_outsiders) ||
        (world.has_faults && subjects_of(ask) & JOB_BITS) ||
        tally_try(tally_at_worst(ask), ask, ask->most).passes_limit || shares_are_hopeless(ask);
    return !ask->is_doubtful;
}

/* Whether it would take those that came later beyond the capacity less the first's request. */
static bool would_pass_too_far(const struct ask *ask, const struct ask *first) {
    const struct tally now = tally_now(ask->memory);
    const uint64_t growth = tally_try(now, ask, ask->least).growth;
    uint64_t bytes =
        growth + tally_try(now, first, first->least).growth + held_by(first->process, ask->memory);
    FOR_EACH_PROCESS (process)
        if (process != first->process && is_later(process->subjects, first))
            bytes += process->holdings[ask->memory].leased;
    return growth > 0 && bytes > capacity_of(ask->memory);
}

static void review(struct ask *ask, const struct ask *first, unsigned holding) {
    const bool is_allocating = driver_allocating(ask->memory) > 0,
               is_undecided = !ask->has_had_turn || !is_allocating;
    /* One that holds something may be let through, if others wait for that. */
    ask->may_pass |= ask->has_had_turn && (subjects_of(ask) & holding || has_buffer(ask->process));
    ask->is_passing = !first->is_doubtful && ask->process != first->process &&
                      is_later(subjects_of(ask), first) && !has_buffer(ask->process);
    ask->is_barred = ask->is_passing && !ask->may_pass && !is_alternative(ask) &&
                     (is_undecided || ask->is_barred) && !(is_job(ask) && is_allocating) &&
                     would_pass_too_far(ask, first);
    seen.barred += ask->is_barred;
    seen.barred_by_priority += ask->is_barred && first->serial > ask->serial;
    seen.barred_by_age += ask->is_barred && first->priority < ask->priority;
}

/* Returns the memories in which room is kept for one. */
static unsigned review_wakes(void) {
    unsigned memories = 0;
    FOR_EACH_PROCESS (process) {
        for (unsigned memory = 0; memory < HOST; memory++) {
            if (!process->has_session || process->kept_until_ms[memory] <= world.now_ms)
                process->kept_until_ms[memory] = 0;
            memories |= process->kept_until_ms[memory] ? BIT(memory) : 0;
        }
    }
    return memories;
}

void turns_review(void) {
    const unsigned waking = review_wakes();
    unsigned memories = 0;
    bool is_allocating = false;
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, ask, &process->asks, link)
            memories |= ask->least ? BIT(ask->memory) : 0;
    if (!memories)
        return;
    const unsigned holding = holders();
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        is_allocating |= driver_allocating(memory) > 0;
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, ask, &process->asks, link)
            if (ask->least && surely_holds_back(ask) && !is_allocating)
                ask->emptied |= ~holding;
    FOR_EACH_PROCESS (process) {
        LIST_FOR_EACH (struct ask, ask, &process->asks, link) {
            const struct ask *first = ask->least ? first_in_line(ask->memory) : NULL;
            if (first)
                review(ask, first, holding);
            ask->has_been_behind |=
                first != ask || is_alternative(ask) || waking & BIT(ask->memory);
        }
    }
}

void turns_note_end(const struct ask *ended) {
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, ask, &process->asks, link)
            if (asks_in(ended, ask->memory) && is_ahead(ended, ask))
                ask->is_barred = ask->is_passing = false;
}

void turns_judge_grant(const struct ask *ask) {
    EXPECT(!ask->is_barred || ask->rules_version != world.rules_version);
    if (ask->is_wake && ask->least > ask->message->lease->size)
        ask->process->kept_until_ms[ask->memory] =
            world.now_ms + world.options[ask->memory].answer_timeout_ms;
    seen.grant_in_passing += ask->is_passing;
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, other, &process->asks, link)
            seen.grant_by_priority += asks_in(other, ask->memory) && other->has_had_turn &&
                                      other->serial < ask->serial && is_ahead(ask, other);
}
