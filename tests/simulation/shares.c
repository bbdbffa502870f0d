/* Limits, reservations and deadlocks, worked out afresh from the ledger for each judgement. */
#include "tests/simulation/tally.h"

static void count(struct tally *tally, unsigned subjects, uint64_t bytes) {
    bool has_drawn = false;
    for (; subjects && bytes; subjects &= subjects - 1) {
        const int subject = __builtin_ctz(subjects);
        tally->used[subject] += bytes;
        if (subject < CLIENT_0 || (!has_drawn && tally->rules.reserves[subject])) {
            tally->drawn[subject] += bytes;
            has_drawn = subject >= CLIENT_0;
        }
    }
}

static void hold(struct tally *tally, unsigned subjects, uint64_t bytes) {
    count(tally, subjects, bytes);
    tally->held += bytes;
}

static void count_asleep(struct tally *tally, const struct process *process) {
    for (unsigned subjects = process->subjects; subjects; subjects &= subjects - 1)
        tally->used[__builtin_ctz(subjects)] += process->holdings[tally->memory].asleep;
}

static struct tally alone(unsigned memory) {
    struct tally tally = {.memory = memory, .rules = world.rules[memory]};
    FOR_EACH_PROCESS (process) {
        const struct holding *holding = &process->holdings[memory];
        hold(&tally, process->subjects, held_by(process, memory));
        count_asleep(&tally, process);
        tally.orphaned += holding->orphaned;
    }
    LIST_FOR_EACH (struct record, record, &world.records, link) {
        hold(&tally, record->subjects, record->memory == memory ? record->charged : 0);
        tally.orphaned += record->memory == memory && !record->chunk ? record->charged : 0;
    }
    return tally;
}

static struct tally with(struct tally tally, const struct ask *ask, uint64_t size) {
    if (is_job(ask))
        tally.rules.reserves[ask->process->place - WORKERS] = size;
    else
        hold(&tally, ask->subjects, size);
    return tally;
}

struct tally tally_closed(struct tally tally) {
    for (unsigned job = JOBS; job-- > 0;)
        count(&tally, world.job_notes[job].subjects,
              excess(tally.rules.reserves[job], tally.drawn[job]));
    for (unsigned subject = 0; subject < SUBJECTS; subject++)
        tally.withheld += excess(tally.rules.reserves[subject], tally.drawn[subject]);
    return tally;
}

uint64_t limit_of(const struct rules *rules, unsigned subject) {
    if (rules->limits[subject] != NO_LIMIT || subject < CLIENT_0 || subject >= CGROUP_INNER)
        return rules->limits[subject];
    return subject < USER_0 ? rules->client_limit : rules->user_limit;
}

static uint64_t committed(const struct tally *tally) {
    return tally->held + tally->withheld;
}

static void set_beside(struct tally *tally, struct tally other) {
    other = tally_closed(other);
    for (unsigned subject = 0; subject < SUBJECTS; subject++)
        tally->beside[subject] = other.used[subject];
}

struct tally tally_now(unsigned memory) {
    struct tally tally = alone(memory);
    if (memory < HOST)
        set_beside(&tally, alone(!memory));
    return tally;
}

static struct tally with_others(const struct ask *ask, unsigned memory) {
    struct tally tally = alone(memory);
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, other, &process->asks, link)
            if (other->serial != ask->serial && asks_in(other, memory) && !is_job(other))
                hold(&tally, other->subjects, other->most);
    return tally;
}

struct tally tally_at_worst(const struct ask *ask) {
    struct tally tally = with_others(ask, ask->memory);
    if (ask->memory < HOST)
        set_beside(&tally, with_others(ask, !ask->memory));
    return tally;
}

static uint64_t gpus_limit_of(unsigned memory, unsigned subject) {
    return memory < HOST ? limit_of(&world.rules[GPUS], subject) : NO_LIMIT;
}

struct verdict tally_try(struct tally tally, const struct ask *ask, uint64_t size) {
    const struct tally before = tally_closed(tally);
    struct verdict verdict = {.after = tally_closed(with(tally, ask, size))};
    verdict.growth = excess(committed(&verdict.after), committed(&before));
    verdict.is_covered = verdict.growth == 0;
    for (unsigned subject = 0; subject < SUBJECTS; subject++) {
        const uint64_t used = verdict.after.used[subject];
        if (used <= before.used[subject] || ask->is_wake) /* that has counted all along */
            continue;
        const uint64_t limit = limit_of(&tally.rules, subject),
                       gpus_limit = gpus_limit_of(tally.memory, subject);
        verdict.meets_limit |= limit != NO_LIMIT;
        verdict.meets_gpus_limit |= gpus_limit != NO_LIMIT && tally.beside[subject] > 0;
        verdict.passes_limit |= used > limit || used + tally.beside[subject] > gpus_limit;
    }
    return verdict;
}

uint64_t shares_withheld(unsigned memory) {
    return tally_closed(tally_now(memory)).withheld;
}

uint64_t shares_ceiling(unsigned memory, uint64_t size, uint64_t free_bytes) {
    uint64_t bytes = world.daemon_bytes[memory] - driver_allocating(memory) +
                     min_u64(free_bytes, size - SEGMENT_UNIT);
    FOR_EACH_PROCESS (process)
        bytes += process->holdings[memory].local;
    /* Under limits the broker may doubt orphans. */
    return bytes + (world.has_rules ? 0 : tally_now(memory).orphaned);
}

/* Whether outsiders leave too little of the device for it, beside what is held. */
static bool is_crowded_out(const struct ask *ask, uint64_t held) {
    return !is_job(ask) &&
           held + ask->least > min_u64(ask->ceiling, world.ceilings[ask->memory].bytes);
}

/* Whether every reservation can be honoured, even if all that the driver works on is for others. */
bool shares_are_solvent(unsigned memory) {
    struct tally tally = tally_closed(tally_now(memory));
    tally.held += driver_allocating(memory);
    return committed(&tally) <= capacity_of(memory);
}

/* ---- Grants and refusals ---- */

/* Whether a job's members would use all its reservation, with what the driver is allocating. */
static bool is_covered_by_the_driver(const struct ask *ask, uint64_t size) {
    const uint64_t allocating = driver_allocating(ask->memory);
    struct tally tally = tally_now(ask->memory);
    FOR_EACH_PROCESS (process)
        LIST_FOR_EACH (struct ask, other, &process->asks, link)
            if (other->least && other->least <= allocating && other->memory == ask->memory &&
                !is_job(other) && other->subjects & BIT(ask->process->place - WORKERS))
                tally = with(tally, other, min_u64(other->most, allocating));
    return allocating > 0 && tally_try(tally, ask, size).is_covered;
}

/* It comes out of what outsiders were found to leave, after it was asked for. */
static void judge_reservation(const struct ask *ask, const struct tally *after) {
    EXPECT(world.outside.serial > ask->serial ||
           world.now_ms >= ask->arrival_ms + LEASE_TIMEOUT_MS / 2);
    EXPECT(committed(after) - after->orphaned + world.outside.least <= DEVICE_BYTES);
    seen.job_beside_outsiders += world.outside.least > DEVICE_BYTES - CAPACITY;
}

void shares_judge_grant(const struct ask *ask, uint64_t size) {
    turns_judge_grant(ask);
    /* One that the driver was working on when the rules changed was allowed by the old ones. */
    if (!world.has_rules || ask->undecided_version != world.rules_version)
        return;
    /* So was a member's, and that may cover the job's reservation. */
    if (is_job(ask) && is_covered_by_the_driver(ask, size))
        return;
    const struct verdict verdict = tally_try(tally_now(ask->memory), ask, size);
    EXPECT(!verdict.passes_limit);
    /* The broker may doubt orphans, and the ledger does not know how many of them. */
    if (!verdict.is_covered)
        EXPECT(committed(&verdict.after) - verdict.after.orphaned <= capacity_of(ask->memory));
    if (!verdict.is_covered && is_job(ask) && ask->memory == 0)
        judge_reservation(ask, &verdict.after);
    FOR_EACH_PROCESS (process)
        seen.grant_beside_absentee += process->is_absent && held_by(process, ask->memory);
    seen.grant_under_gpus_limit += verdict.meets_gpus_limit;
    seen.grant_under_limit += verdict.meets_limit;
    seen.grant_within_reservation += verdict.is_covered;
    seen.grant_beside_reservation += !verdict.is_covered && verdict.after.withheld;
}

static bool could_ever_fit(const struct ask *ask) {
    for (unsigned subject = 0; subject < SUBJECTS; subject++)
        if (ask->subjects & BIT(subject) && !ask->is_wake &&
            ask->least > min_u64(limit_of(&world.rules[ask->memory], subject),
                                 gpus_limit_of(ask->memory, subject)))
            return false;
    return ask->least <= capacity_of(ask->memory);
}

void shares_judge_refusal(const struct ask *ask) {
    if (!could_ever_fit(ask))
        return;
    EXPECT(world.now_ms >= ask->patience_ms);
    const bool is_choosy =
        ask->message->body_case == WIRE__MESSAGE__BODY_LEASE && ask->message->lease->only_if_spare;
    if (world.has_faults || is_choosy || !ask->was_solvent ||
        ask->rules_version != world.rules_version)
        return;
    const struct tally tally = tally_at_worst(ask);
    const struct verdict verdict = tally_try(tally, ask, ask->least);
    /* The first in line is refused only what is not there, whoever has waited longer. */
    if (!ask->has_been_behind && !world.has_outsiders)
        EXPECT(verdict.passes_limit || committed(&verdict.after) > capacity_of(ask->memory));
    if (verdict.passes_limit || !verdict.is_covered ||
        !tally_try(tally_now(ask->memory), ask, ask->least).is_covered)
        return;
    EXPECT(is_crowded_out(ask, tally.held));
    seen.refusal_by_outsiders++;
}

/* ---- Deadlocks ---- */

/* A hit counts no pages, so more may be live than was last found busy. */
static uint64_t most_busy(const struct page *page, unsigned memory) {
    uint64_t bytes = 0;
    for (unsigned i = 0; page && i < page->counters_used; i++)
        if (page->counters[i].memory == memory + 1)
            bytes += max_u64(page->counters[i].busy, page->counters[i].live);
    return bytes;
}

/* As it would be if all processes but those in the `stuck` places had ended, and these had given up
 * what is idle, or with `is_generous` all. */
static struct tally supposing(unsigned memory, unsigned stuck, bool is_generous) {
    struct tally tally = {.memory = memory, .rules = world.rules[memory]};
    unsigned lasting = 0;
    FOR_EACH_PROCESS (process)
        if (stuck & BIT(process->place))
            lasting |= process->subjects | (is_worker(process) ? 0 : BIT(process->place - WORKERS));
    for (unsigned subject = 0; subject < USER_0; subject++)
        if (!(lasting & BIT(subject)))
            tally.rules.reserves[subject] = 0;
    FOR_EACH_PROCESS (process) {
        const struct holding *holding = &process->holdings[memory];
        if (stuck & BIT(process->place))
            count_asleep(&tally, process);
        if (stuck & BIT(process->place) && !is_generous)
            hold(&tally, process->subjects,
                 min_u64(holding->leased + holding->orphaned, most_busy(process->page, memory)));
    }
    LIST_FOR_EACH (struct record, record, &world.records, link) {
        const bool is_fixed = record->stored && !record->is_evictable && !record->ttl_ms;
        if (record->memory == memory && (is_fixed || (record->users & stuck && !is_generous)))
            hold(&tally, record->subjects, record->charged);
    }
    return tally;
}

static bool would_fit(const struct ask *ask, unsigned stuck, bool is_generous) {
    struct tally tally = supposing(ask->memory, stuck, is_generous);
    if (ask->memory < HOST)
        set_beside(&tally, supposing(!ask->memory, stuck, is_generous));
    const struct verdict verdict = tally_try(tally, ask, ask->least);
    return !verdict.passes_limit && ask->least <= capacity_of(ask->memory) &&
           (verdict.is_covered ? verdict.after.held : committed(&verdict.after)) <=
               capacity_of(ask->memory);
}

static bool would_be_crowded_out(const struct ask *ask, unsigned stuck) {
    const struct tally tally = supposing(ask->memory, stuck, false);
    const struct verdict verdict = tally_try(tally, ask, ask->least);
    return is_crowded_out(ask, tally.held) ||
           (ask->memory == 0 &&
            (verdict.is_covered ? verdict.after.held : committed(&verdict.after)) +
                    world.outside.most >
                DEVICE_BYTES);
}

static bool would_wait(const struct ask *ask, unsigned stuck) {
    return ask->least && !is_alternative(ask) &&
           (!would_fit(ask, stuck, false) || would_be_crowded_out(ask, stuck));
}

static bool is_stuck(const struct process *process, unsigned stuck) {
    LIST_FOR_EACH (struct ask, ask, &process->asks, link) {
        const struct process *writer = names_awaited_writer(ask);
        if (ask->patience_ms > world.now_ms &&
            (writer ? stuck & BIT(writer->place) : would_wait(ask, stuck)))
            return true;
    }
    return false;
}

bool shares_are_deadlocked(const struct ask *ask) {
    unsigned stuck = BIT(PLACES) - 1;
    for (unsigned before = 0; stuck != before;) {
        before = stuck;
        FOR_EACH_PROCESS (process)
            if (!is_stuck(process, stuck))
                stuck &= ~BIT(process->place);
    }
    const bool is_deadlocked = stuck & BIT(ask->process->place) && would_wait(ask, stuck);
    seen.deadlock_by_outsiders += is_deadlocked && would_fit(ask, stuck, false);
    return is_deadlocked;
}

/* Whether only an operator could help it. */
bool shares_are_hopeless(const struct ask *ask) {
    struct ask there = *ask;
    for (there.memory = 0; there.memory < MEMORIES; there.memory++)
        if (asks_in(ask, there.memory) && would_fit(&there, BIT(ask->process->place), true))
            return false;
    return true;
}
