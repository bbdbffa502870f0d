#include "daemon/broker/schedule/queue.h"

#include "daemon/broker/memory/budget.h"
#include "daemon/broker/memory/outside.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/schedule/look.h"
#include "daemon/broker/schedule/passing.h"
#include "daemon/broker/schedule/recovery.h"
#include "daemon/broker/schedule/sleep.h"
#include "daemon/broker/schedule/turn.h"
#include "daemon/broker/schedule/waiter.h"

enum {
    /* Clients do not say when memory turns idle, so a waiter looks again. Those further back do so
     * less often: the interval grows by this much for so many places. */
    RETRY_MS = 20,
    RETRY_PLACES = 8,
    BORROWED_LOOKS_MAX = 8, /* in a row */
    DRIVER_RETRY_MS = 200,  /* nor does the driver say when another program has let go */
    DRIVER_STALE_MS = 5 * DRIVER_RETRY_MS,
    STARVING_MS = 200,
    SLEEP_WAIT_MS = 200,
    WATCH_MS = 500, /* between measurements, while there are only reservations to protect */
};

struct pass {
    struct memory *memory;
    uint64_t promised;
    const struct waiter *first;
    uint64_t load;   /* see load_of() */
    unsigned places; /* taken by blocked requests so far */
};

/* ---- Resting ---- */

/* Falls as a request comes nearer to fitting. */
static uint64_t load_of(const struct pass *pass) {
    const struct memory *memory = pass->memory;
    const uint64_t ceiling = min_u64(memory_usable(memory), budget_beside_committed(memory));
    return memory_committed(memory) + pass->promised + (memory->capacity - ceiling) +
           excess(memory->capacity, memory->driver_limit);
}

static uint64_t interval_ms(const struct pass *pass) {
    return (uint64_t)RETRY_MS * (1 + pass->places / RETRY_PLACES);
}

static void begin_rest(struct pass *pass, const struct turn *turn) {
    struct waiter *waiter = turn->waiter;
    waiter->rest = (struct rest){
        .until_ms = min_u64(waiter->round_ms + interval_ms(pass), waiter->wait_until_ms),
        .rules_version = pass->memory->broker->rules_version,
        .gauge = turn->of_limit,
        .level = excess(turn->of_limit ? *turn->of_limit : load_of(pass), turn->lacking),
        .barred_by = turn->is_barred ? pass->first->ticket : 0};
    look_note(turn);
    wake_by(pass->memory->broker, waiter->rest.until_ms);
}

/* Far back in the queue it need not look for itself, if another has just found too little. */
static bool borrows_look(const struct pass *pass, struct waiter *waiter, uint64_t lacking) {
    struct broker *broker = pass->memory->broker;
    if (pass->places < RETRY_PLACES || broker->now_ms >= waiter->wait_until_ms ||
        broker->now_ms >= waiter->round_ms + BORROWED_LOOKS_MAX * interval_ms(pass) ||
        look_gain(waiter, RETRY_MS) >= lacking)
        return false;
    /* At round times, so that one pass wakes many. */
    const uint64_t next_ms = (broker->now_ms + interval_ms(pass)) / RETRY_MS * RETRY_MS;
    waiter->rest.until_ms = min_u64(next_ms, waiter->wait_until_ms);
    wake_by(broker, waiter->rest.until_ms);
    return true;
}

static bool goes_on_resting(const struct pass *pass, struct waiter *waiter) {
    struct broker *broker = pass->memory->broker;
    const struct rest *rest = &waiter->rest;
    /* The version first, since a rule that is taken away takes the gauge with it. */
    if (!rest->until_ms || rest->rules_version != broker->rules_version)
        return false;
    const uint64_t lacking = excess(rest->gauge ? *rest->gauge : pass->load, rest->level);
    return lacking > 0 &&
           (!rest->barred_by || (pass->first && pass->first->ticket == rest->barred_by)) &&
           (!is_due(broker, rest->until_ms) || borrows_look(pass, waiter, lacking));
}

/* ---- Waiting for what the daemon does not know yet ---- */

/* It spends no more than half of its time on that. */
static bool has_time_to_learn(const struct waiter *waiter, uint64_t since_ms) {
    const struct memory *memory = waiter->account->memory;
    return !is_due(memory->broker, since_ms + memory->options.lease_timeout_ms / 2);
}

static bool awaits_measurement(const struct waiter *waiter, struct memory *memory) {
    return !outside_is_known(memory, waiter->ticket) &&
           has_time_to_learn(waiter, waiter->arrival_ms);
}

static uint64_t room_in(const struct memory *memory) {
    return excess(memory_usable(memory), memory_committed(memory));
}

/* Of a job's alternatives, the one with most room has the first try. */
static bool leaves_turn_to_another(const struct waiter *waiter) {
    const struct memory *own = waiter->account->memory;
    bool leaves = false;
    FOR_EACH_MEMORY (memory, own->broker)
        LIST_FOR_EACH (struct waiter, other, &memory->waiters, link)
            if (other->job == waiter->job && other != waiter && !other->has_had_turn)
                leaves |= awaits_measurement(other, memory) || room_in(memory) > room_in(own);
    return leaves;
}

static bool is_too_early(const struct waiter *waiter) {
    struct memory *memory = waiter->account->memory;
    if (recovery_is_under_way(memory->broker) && has_time_to_learn(waiter, waiter->arrival_ms))
        return true;
    return waiter->job && !waiter->has_had_turn &&
           (awaits_measurement(waiter, memory) ||
            (waiter->is_alternative && leaves_turn_to_another(waiter)));
}

/* ---- A request that does not rest ---- */

/* Begins a new round if the request is still willing to wait. Returns whether it has. */
static bool look_again(struct broker *broker, struct waiter *waiter) {
    if (waiter->round_ms >= waiter->wait_until_ms || !is_due(broker, waiter->round_ms + RETRY_MS))
        return false;
    waiter->round = ++broker->serial;
    waiter->round_ms = broker->now_ms;
    wake_by(broker, broker->now_ms + RETRY_MS);

    struct memory *memory = waiter->account->memory;
    if (broker->now_ms >= memory->driver_limit_ms + DRIVER_RETRY_MS) {
        broker->has_changed |= memory->driver_limit != UINT64_MAX; /* for those ahead too */
        memory->driver_limit = UINT64_MAX;
    }
    /* Were the driver still what is in the way, it would have been tried and have refused again. */
    if (broker->now_ms >= memory->driver_limit_ms + DRIVER_STALE_MS &&
        memory->bytes[SEGMENT_ALLOCATING] == 0)
        memory->lasting_driver_limit = UINT64_MAX;
    if (broker->now_ms >= waiter->arrival_ms + DRIVER_RETRY_MS)
        waiter->has_driver_limit = false;
    return true;
}

static void refuse(const struct turn *turn) {
    struct waiter *waiter = turn->waiter;
    /* Outsiders may have gone, and the report names those that have not. */
    const bool is_final = !waiter->only_if_spare && !waiter->may_wait,
               concerns_outsiders = !turn->of_limit && (is_final || turn->memory->outside.taken);
    if (!concerns_outsiders || !awaits_measurement(waiter, turn->memory))
        waiter_refuse_for_shortage(waiter);
}

static void note_blocked(struct pass *pass, const struct waiter *waiter) {
    pass->places++;
    /* What one waits for under a limit is not what others could take. */
    if (!pass->first && !waiter->rest.gauge && !waiter->is_hopeless)
        pass->first = waiter;
}

/* Clients that work in bursts would never miss, and so never queue. The first in line turns each
 * that it finds between two bursts into a newcomer. */
static void end_bursts(const struct turn *turn) {
    const struct waiter *waiter = turn->waiter;
    if (turn->memory->broker->now_ms < waiter->arrival_ms + STARVING_MS)
        return;
    const bool are_too_many = passing_held(waiter) > passing_allowance(waiter);
    reclaim_from_sleepers(turn->memory, turn->need.scope,
                          are_too_many ? UINT64_MAX : waiter->ticket);
}

static void note_gathering(struct pass *pass, const struct waiter *waiter) {
    struct memory *memory = pass->memory;
    memory->gathering = true;
    const uint64_t since_ms =
        waiter->waits_for_sleep ? waiter->gathering_since_ms : waiter->arrival_ms;
    if (!is_due(memory->broker, since_ms + memory->options.lease_timeout_ms))
        pass->promised += waiter_whole(waiter);
    else if (!pass->first)
        pass->first = waiter;
}

/* Gives it more time for as long as others' sleep is what it waits for. */
static void wait_for_sleep(const struct turn *turn, enum progress progress) {
    struct waiter *waiter = turn->waiter;
    const struct memory *memory = turn->memory;
    if (!waiter->waits_for_sleep || turn->of_limit)
        return;
    const struct sleep_outlook outlook = sleep_outlook(waiter, turn->need.scope);
    /* What is kept for those ahead is theirs only for a turn. */
    const bool would_help = progress == ON_ITS_WAY ? outlook.is_coming
                            : turn->is_barred ? turn->first->waits_for_sleep && !outlook.has_stuck
                                              : turn->lacking <= outlook.later + turn->promised;
    if (!would_help)
        return;
    waiter->wait_until_ms = max_u64(waiter->wait_until_ms, memory->broker->now_ms + SLEEP_WAIT_MS);
    waiter->deadline_ms = time_after(waiter->wait_until_ms, memory->options.lease_timeout_ms);
}

static void give_turn(struct pass *pass, struct waiter *waiter) {
    struct broker *broker = pass->memory->broker;
    if (is_due(broker, waiter->deadline_ms)) {
        waiter_refuse_for_shortage(waiter);
        return;
    }
    if (waiter->allocating || is_too_early(waiter))
        return;
    if (waiter->rest.until_ms || !waiter->has_had_turn)
        waiter->gathering_since_ms = broker->now_ms;
    waiter->rest = (struct rest){0};
    broker->has_changed |= waiter->is_alternative && !waiter->has_had_turn;
    waiter->has_had_turn = true;
    const bool is_new_round = look_again(broker, waiter);
    struct turn turn = {
        .waiter = waiter, .memory = pass->memory, .promised = pass->promised, .first = pass->first};
    const enum progress progress = turn_take(&turn);
    if (progress == ANSWERED)
        return;
    wait_for_sleep(&turn, progress);
    waiter->promised_ahead =
        pass->promised + (pass->first && turn.is_barred ? waiter_whole(pass->first) : 0);
    if (progress == ON_ITS_WAY) {
        if (!turn.of_limit && !turn.is_barred)
            note_gathering(pass, waiter);
    } else if (is_due(broker, waiter->wait_until_ms)) {
        refuse(&turn);
    } else {
        waiter_note_blocked(waiter);
        begin_rest(pass, &turn);
        note_blocked(pass, waiter);
        if (is_new_round && pass->first == waiter && pass->promised == 0)
            end_bursts(&turn);
    }
}

void queue_serve(struct memory *memory) {
    struct pass pass = {.memory = memory, .promised = sleepers_kept(memory)};
    pass.load = load_of(&pass);
    memory->gathering = pass.promised > 0;
    LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link) {
        if (goes_on_resting(&pass, waiter)) {
            note_blocked(&pass, waiter);
        } else {
            const uint64_t kept = sleepers_kept(memory);
            give_turn(&pass, waiter);
            pass.promised += excess(sleepers_kept(memory), kept);
            pass.load = load_of(&pass);
        }
    }
    memory->first_ticket = pass.first ? pass.first->ticket : 0;
    if (list_is_empty(&memory->waiters))
        memory->driver_limit = memory->lasting_driver_limit = UINT64_MAX;
    if (pass.places > 0 || memory->withheld > 0)
        outside_watch(memory, pass.places > 0 ? DRIVER_RETRY_MS : WATCH_MS);
}
