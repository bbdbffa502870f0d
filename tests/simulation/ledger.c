/* What each process is charged for, and which rules and jobs there are. */
#include <stdlib.h>
#include <string.h>

#include "tests/simulation/world.h"

#define UNLISTED UINT64_MAX /* in place of an instance */

struct charge {
    struct list link;
    uint64_t instance, id, size;
    unsigned memory, slot; /* a slot while it is pending */
    bool is_listed, is_local;
};

static uint64_t *sum_of(struct process *process, const struct charge *charge) {
    struct holding *holding = &process->holdings[charge->memory];
    return charge->instance != world.instance ? &holding->orphaned
           : charge->slot                     ? &holding->pending
                                              : &holding->leased;
}

static uint64_t local_bytes(const struct charge *charge) {
    return charge->is_local ? charge->size : 0;
}

static void add_charge(struct process *process, struct charge wanted) {
    struct charge *charge = world_new(sizeof *charge);
    *charge = wanted;
    list_append(&process->charges, &charge->link);
    *sum_of(process, charge) += charge->size;
    process->holdings[charge->memory].local += local_bytes(charge);
}

static void refund(struct process *process, struct charge *charge) {
    *sum_of(process, charge) -= charge->size;
    process->holdings[charge->memory].local -= local_bytes(charge);
    /* An orphan that the broker doubted may have drawn on a reservation, which now needs room. */
    world.rules_version += charge->instance != world.instance;
    list_remove(&charge->link);
    free(charge);
}

static struct charge *find_charge(struct process *process, uint64_t instance, uint64_t id) {
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a freed one was unlinked */
    LIST_FOR_EACH (struct charge, charge, &process->charges, link)
        if (charge->instance == instance && charge->id == id)
            return charge;
    return NULL;
}

void ledger_grant(const struct ask *ask, const Wire__Grant *grant) {
    FOR_EACH_PROCESS (other)
        EXPECT(!find_charge(other, world.instance, grant->segment));
    const bool is_local = ask->message->lease->transport == WIRE__TRANSPORT__TRANSPORT_LOCAL;
    if (ask->is_wake)
        ask->process->holdings[ask->memory].asleep =
            excess(ask->process->holdings[ask->memory].asleep, grant->size);
    add_charge(ask->process, (struct charge){.instance = world.instance,
                                             .id = grant->segment,
                                             .size = grant->size,
                                             .memory = ask->memory,
                                             .is_local = is_local});
}

void ledger_complete(const struct event *event, unsigned memory) {
    if (!page_owner_lives(event->owner->page)) /* it has yet to lock a new session's page */
        return;
    LIST_FOR_EACH (struct charge, charge, &event->owner->charges, link)
        if (charge->memory == memory && charge->slot == event->slot)
            refund(event->owner, charge);
}

/* ---- Rules and jobs ---- */

static void clear_rules(unsigned subject) {
    for (struct rules *rules = world.rules; rules <= world.rules + GPUS; rules++) {
        world.rules_version += rules->reserves[subject] > 0;
        rules->limits[subject] = NO_LIMIT;
        rules->reserves[subject] = 0;
    }
    world.priorities[subject] = world.max_priorities[subject] = UNSET;
}

static void set_rule(struct rules *rules, unsigned subject, uint64_t limit, uint64_t reserve) {
    if (subject < SUBJECTS) {
        rules->limits[subject] = limit;
        rules->reserves[subject] = reserve;
    } else {
        *(subject == EACH_USER ? &rules->user_limit : &rules->client_limit) = limit;
    }
}

void ledger_forget_settings(void) {
    for (struct rules *rules = world.rules; rules <= world.rules + GPUS; rules++)
        for (unsigned subject = USER_0; subject <= EACH_USER; subject++)
            if (!(rules->by_hand & BIT(subject)))
                set_rule(rules, subject, NO_LIMIT, 0);
    for (unsigned subject = USER_0; subject <= EACH_USER; subject++)
        world.priorities[subject] = world.max_priorities[subject] = UNSET;
    world.rules_version++;
}

void ledger_reset(void) {
    for (unsigned subject = 0; subject < USER_0; subject++)
        clear_rules(subject);
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        world.ceilings[memory].bytes = NO_LIMIT;
}

static uint64_t amount_in(const char *text, uint64_t none) {
    const uint64_t bytes = strtoull(text, NULL, 10);
    return bytes ? bytes : none;
}

static void note_job(const struct process *process, const Wire__StartJob *request) {
    const unsigned job = (unsigned)request->job - 1;
    if (request->has_priority && request->priority > turns_ceiling(process->subjects))
        return;
    world.priorities[job] = request->has_priority ? request->priority : UNSET;
    if (!world.job_notes[job].exists)
        world.job_notes[job].founder = process->pid;
    world.job_notes[job].awaits_founder = false;
    world.job_notes[job].subjects = process->subjects;
    holdings_note_new_rules();
    seen.job_nested += world.job_notes[0].exists && process->subjects & BIT(0);
    world.job_notes[job].exists = world.job_notes[job].is_owned = true;
    if (request->n_alternatives == 0)
        world.rules[request->memory].limits[job] = amount_in(request->limit, NO_LIMIT);
    world.rules_version++;
}

/* Inner ones first, as they keep the outer ones going. */
static void end_empty_jobs(void) {
    unsigned inhabited = 0;
    FOR_EACH_PROCESS (process)
        inhabited |= process->client || process->is_absent ? process->subjects : 0;
    for (unsigned job = JOBS; job-- > 0;) {
        world.job_notes[job].exists &= world.job_notes[job].is_owned ||
                                       world.job_notes[job].awaits_founder || inhabited & BIT(job);
        if (world.job_notes[job].exists)
            inhabited |= world.job_notes[job].subjects;
        else
            clear_rules(job);
    }
}

void ledger_note_rule(const Wire__SetLimit *rule, bool is_by_hand) {
    struct rules *rules = &world.rules[memory_named(rule->memory)];
    const uint64_t limit = amount_in(rule->limit, NO_LIMIT), reserve = amount_in(rule->reserve, 0);
    const unsigned subject = *rule->subject                    ? subject_named(rule)
                             : strcmp(rule->kind, "user") == 0 ? EACH_USER
                                                               : EACH_CLIENT;
    if (*rule->priority || *rule->max_priority) {
        (*rule->priority ? world.priorities : world.max_priorities)[subject] =
            (int32_t)strtol(*rule->priority ? rule->priority : rule->max_priority, NULL, 10);
        return;
    }
    TRACE("subject %u gets limit %s, reserve %s in %s", subject, rule->limit, rule->reserve,
          rule->memory);
    if (is_by_hand)
        rules->by_hand &= ~BIT(subject);
    if (!(rules->by_hand & BIT(subject)))
        set_rule(rules, subject, limit, reserve);
    if (is_by_hand && (limit != NO_LIMIT || reserve > 0))
        rules->by_hand |= BIT(subject);
}

void ledger_confirm(const struct ask *ask) {
    if (ask->message->body_case == WIRE__MESSAGE__BODY_SET_LIMIT) {
        ledger_note_rule(ask->message->set_limit, true);
        world.rules_version++;
        holdings_note_new_rules();
        seen.rule_set++;
    } else if (ask->message->body_case == WIRE__MESSAGE__BODY_START_JOB) {
        uint64_t *reserve = &world.rules[ask->memory].reserves[ask->process->place - WORKERS];
        if (ask->least > *reserve) {
            shares_judge_grant(ask, ask->least);
            *reserve = ask->least;
            seen.job_admitted++;
        }
    }
}

/* ---- A process's messages ---- */

/* What it is about to list again counts meanwhile, as one sum for each memory. */
static void change_unlisted(struct process *process, unsigned memory, uint64_t more,
                            uint64_t less) {
    struct charge *unlisted = find_charge(process, UNLISTED, memory);
    const uint64_t size = excess(more + (unlisted ? unlisted->size : 0), less);
    if (unlisted)
        refund(process, unlisted);
    if (size > 0)
        add_charge(
            process,
            (struct charge){.instance = UNLISTED, .id = memory, .size = size, .memory = memory});
}

static void note_kept(struct process *process, const Wire__Kept *kept) {
    for (size_t i = 0; i < kept->n_segments; i++) {
        const Wire__Kept__Segment *listed = kept->segments[i];
        if (listed->instance != world.instance) {
            change_unlisted(process, listed->memory, 0, listed->size);
            add_charge(process, (struct charge){.instance = listed->instance,
                                                .id = listed->segment,
                                                .size = listed->size,
                                                .memory = listed->memory});
            world.rules_version++;
            seen.segment_orphaned++;
        }
        struct charge *charge = find_charge(process, listed->instance, listed->segment);
        if (charge)
            charge->is_listed = true;
    }
    process->has_listed = !kept->more;
    LIST_FOR_EACH (struct charge, charge, &process->charges, link)
        if (!kept->more && !charge->is_listed && !charge->slot)
            refund(process, charge);
}

static void note_release(struct process *process, const Wire__Release *release) {
    for (size_t i = 0; i < release->n_segments; i++) {
        struct charge *charge = find_charge(process, world.instance, release->segments[i]);
        EXPECT(charge && !charge->slot);
        struct charge pending = *charge;
        refund(process, charge);
        if ((pending.slot = release->slot))
            add_charge(process, pending);
    }
    seen.release_behind_event += release->slot != 0;
}

static void note_give_back(struct process *process, const Wire__GiveBack *request) {
    if (!request->is_last)
        return;
    EXPECT(process->is_exiting);
    process->left |= BIT(request->memory);
    LIST_FOR_EACH (struct charge, charge, &process->charges, link)
        if (charge->memory == request->memory && charge->instance == world.instance)
            refund(process, charge);
    seen.last_give_back++;
}

static void note_unmapped(struct process *process, const Wire__Unmapped *unmapped) {
    struct charge *charge = find_charge(process, unmapped->instance, unmapped->segment);
    if (!charge || charge->slot)
        return;
    process->holdings[charge->memory].asleep += unmapped->is_asleep ? charge->size : 0;
    seen.page_asleep += unmapped->is_asleep != 0;
    refund(process, charge);
}

static void note_sleeper(struct process *process, const Wire__Sleeper *said) {
    uint64_t *asleep = &process->holdings[said->memory].asleep;
    world.rules_version += !process->has_listed && said->asleep > *asleep;
    *asleep = process->has_listed ? min_u64(*asleep, said->asleep) : said->asleep;
    seen.sleeper_listed += !process->has_listed && said->asleep;
}

void ledger_note(struct process *process, const Wire__Message *message) {
    if (message->body_case == WIRE__MESSAGE__BODY_KEPT)
        note_kept(process, message->kept);
    else if (message->body_case == WIRE__MESSAGE__BODY_RELEASE)
        note_release(process, message->release);
    else if (message->body_case == WIRE__MESSAGE__BODY_UNMAPPED)
        note_unmapped(process, message->unmapped);
    else if (message->body_case == WIRE__MESSAGE__BODY_GIVE_BACK)
        note_give_back(process, message->give_back);
    else if (message->body_case == WIRE__MESSAGE__BODY_START_JOB)
        note_job(process, message->start_job);
    else if (message->body_case == WIRE__MESSAGE__BODY_SLEEPER)
        note_sleeper(process, message->sleeper);
    names_note(process, message);
}

/* ---- Sessions ---- */

void ledger_begin_session(struct process *process) {
    uint64_t before[MEMORIES];
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        before[memory] = process->holdings[memory].orphaned;
    LIST_FOR_EACH (struct charge, charge, &process->charges, link) {
        charge->is_listed = false;
        if (charge->instance != world.instance)
            refund(process, charge);
    }
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        change_unlisted(process, memory, before[memory], 0);
}

void ledger_end_session(struct process *process) {
    names_end_session(process);
    if (!is_worker(process) && process->place != ADMIN)
        world.job_notes[process->place - WORKERS].is_owned = false;
}

void ledger_forget(struct process *process) {
    LIST_FOR_EACH (struct charge, charge, &process->charges, link)
        refund(process, charge);
    for (unsigned memory = 0; memory < HOST; memory++)
        process->holdings[memory].asleep = 0;
    names_forget(process);
    if (is_worker(process))
        clear_rules(CLIENT_0 + process->place);
    end_empty_jobs();
}

/* ---- Restarts. Rules and jobs stay as they are. ---- */

void ledger_note_stop(void) {
    FOR_EACH_PROCESS (process) {
        ledger_end_session(process);
        for (unsigned memory = 0; memory < MEMORIES; memory++)
            process->held_at_stop[memory] = held_by(process, memory);
    }
    for (unsigned job = 0; job < JOBS; job++)
        world.job_notes[job].awaits_founder = world.job_notes[job].exists;
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        world.ceilings[memory].bytes = NO_LIMIT;
    memset(&world.outside, 0, sizeof world.outside);
}

void ledger_recall(struct process *process, unsigned memory, uint64_t bytes, uint64_t asleep) {
    LIST_FOR_EACH (struct charge, charge, &process->charges, link) {
        if (charge->memory == memory) {
            list_remove(&charge->link);
            free(charge);
        }
    }
    process->holdings[memory] = (struct holding){.asleep = asleep};
    change_unlisted(process, memory, bytes, 0);
}

void ledger_forget_owner(uint32_t pid) {
    for (unsigned job = 0; job < JOBS; job++)
        world.job_notes[job].awaits_founder &= world.job_notes[job].founder != pid;
    end_empty_jobs();
}

/* ---- The broker's statistics ---- */

static void compare_memory(unsigned memory, const Wire__MemoryStats *stats) {
    uint64_t leased = 0, pending = 0, orphaned = 0, local = 0, published = 0, buffers = 0,
             waiters = 0, held_back = 0, asleep = 0;
    FOR_EACH_PROCESS (process) {
        const struct holding *holding = &process->holdings[memory];
        leased += holding->leased;
        pending += holding->pending;
        orphaned += holding->orphaned;
        local += holding->local;
        asleep += holding->asleep;
        LIST_FOR_EACH (struct ask, ask, &process->asks, link) {
            held_back += asks_in(ask, memory) && ask->has_had_turn && may_be_held_back(ask);
            waiters += ask->least ? asks_in(ask, memory) && ask->has_had_turn
                                  : ask->message->body_case == WIRE__MESSAGE__BODY_OPEN_BUFFER &&
                                        ask->message->open_buffer->name->memory == memory;
        }
    }
    pending += driver_allocating(memory);
    LIST_FOR_EACH (struct record, record, &world.records, link) {
        if (record->memory == memory) {
            *(record->chunk ? &published : &orphaned) += record->charged;
            buffers += record->stored != NULL;
        }
    }
    EXPECT(stats->leased == leased && stats->pending == pending && stats->published == published);
    EXPECT(stats->capacity == capacity_of(memory));
    EXPECT(stats->buffers == buffers);
    EXPECT(stats->waiters <= waiters && stats->waiters + held_back >= waiters);
    EXPECT(world.has_rules ? stats->orphaned <= orphaned : stats->orphaned == orphaned);
    EXPECT(world.has_rules ? stats->asleep <= asleep : stats->asleep == asleep);
    EXPECT(stats->reserved == world.daemon_bytes[memory] + local && stats->reserved <= CAPACITY);
    EXPECT(stats->reserved == leased + pending + published + stats->cached + stats->retiring);
    /* The ledger cannot tell who is charged for what the driver is working on. */
    if (world.has_rules && list_is_empty(&world.jobs[memory]))
        EXPECT(stats->withheld == shares_withheld(memory));
}

void ledger_compare(const Wire__Stats *stats) {
    turns_compare(stats);
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        compare_memory(memory, stats->memories[memory]);
}
