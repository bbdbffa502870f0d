/* The log of events: a ring for each kind, in which whoever floods it loses its own first. */
#include "daemon/broker/core/event.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/core/books.h"

enum { FAIR_SHARE = 16 }; /* of a ring; up to this many, a user's or a process's go only by age */

struct recorded_event {
    uint64_t sequence, time_ms, size, duration_ms;
    enum cause cause;
    char *memory, *name, *cgroup, *detail, *admin_detail;
    char texts[];
};

static const char *const kind_names[EVENT_KINDS] = {
    [EVENT_REFUSAL] = "refusal", [EVENT_WAIT] = "wait",         [EVENT_RECLAIM] = "reclaim",
    [EVENT_STALL] = "stall",     [EVENT_EVICTION] = "eviction", [EVENT_DEATH] = "death",
    [EVENT_SLEEP] = "sleep",
};

static const struct {
    enum event_kind kind;
    const char *reason;
} causes[CAUSES] = {
    [REFUSAL_FULL] = {EVENT_REFUSAL, "full"},
    [REFUSAL_RESERVED] = {EVENT_REFUSAL, "reserved"},
    [REFUSAL_DRIVER_FULL] = {EVENT_REFUSAL, "driver_full"},
    [REFUSAL_LIMIT] = {EVENT_REFUSAL, "limit"},
    [REFUSAL_TOO_LARGE] = {EVENT_REFUSAL, "too_large"},
    [REFUSAL_TIMEOUT] = {EVENT_REFUSAL, "timeout"},
    [REFUSAL_DEADLOCK] = {EVENT_REFUSAL, "deadlock"},
    [REFUSAL_TOO_MANY] = {EVENT_REFUSAL, "too_many"},
    [REFUSAL_ERROR] = {EVENT_REFUSAL, "error"},
    [REFUSAL_SESSION] = {EVENT_REFUSAL, "session"},
    [WAIT_BEGAN] = {EVENT_WAIT, "began"},
    [WAIT_GRANTED] = {EVENT_WAIT, "granted"},
    [WAIT_CANCELLED] = {EVENT_WAIT, "cancelled"},
    [RECLAIM_REQUEST] = {EVENT_RECLAIM, "request"},
    [RECLAIM_HEADROOM] = {EVENT_RECLAIM, "headroom"},
    [RECLAIM_LIMIT] = {EVENT_RECLAIM, "limit"},
    [RECLAIM_TRIM] = {EVENT_RECLAIM, "trim"},
    [STALL_RECLAIM] = {EVENT_STALL, "reclaim"},
    [STALL_UNMAP] = {EVENT_STALL, "unmap"},
    [EVICTION_FULL] = {EVENT_EVICTION, "full"},
    [DEATH_EXIT] = {EVENT_DEATH, "exit"},
    [DEATH_ABRUPT] = {EVENT_DEATH, "abrupt"},
    [SLEEP_IDLE] = {EVENT_SLEEP, "idle"},
    [SLEEP_TURN] = {EVENT_SLEEP, "turn"},
    [SLEEP_COMMAND] = {EVENT_SLEEP, "command"},
    [SLEEP_REFUSED] = {EVENT_SLEEP, "refused"},
    [SLEEP_WOKE] = {EVENT_SLEEP, "woke"},
};

/* ---- Keeping ---- */

/* Counts `place` into the shares of the ring's events, or out of them, and gives it its own. */
static void count_shares(struct event_ring *ring, struct event_place *place, int change) {
    place->of_user = place->of_process = 1;
    for (struct event_place *other = ring->places; other < ring->places + ring->count; other++) {
        if (other->principal != place->principal)
            continue;
        place->of_user = other->of_user = (uint16_t)(other->of_user + change);
        if (other->pid == place->pid)
            place->of_process = other->of_process = (uint16_t)(other->of_process + change);
    }
}

static uint64_t greed_of(const struct event_place *place) {
    return excess(place->of_user, FAIR_SHARE) * EVENTS_MAX + excess(place->of_process, FAIR_SHARE);
}

/* The oldest event of the greediest process of the greediest user. */
static void drop_one(struct broker *broker, struct event_ring *ring) {
    struct event_place *victim = ring->places, *end = ring->places + ring->count;
    for (struct event_place *place = victim; place < end; place++)
        if (greed_of(place) > greed_of(victim))
            victim = place;
    struct event_place dropped = *victim;
    memmove(victim, victim + 1, (size_t)(end - victim - 1) * sizeof *victim);
    ring->count--;
    count_shares(ring, &dropped, -1);
    broker_erase(broker, JOURNAL_EVENTS, dropped.event->sequence);
    free(dropped.event);
}

static char *store_text(char **next, const char *text) {
    char *start = *next;
    *next = stpcpy(start, text) + 1;
    return start;
}

static int keep(struct broker *broker, enum cause cause, const State__Event *given) {
    struct recorded_event *event =
        malloc(sizeof *event + strlen(given->memory) + strlen(given->name) + strlen(given->cgroup) +
               strlen(given->detail) + strlen(given->admin_detail) + 5 * sizeof "");
    if (!event)
        return -ENOMEM;
    /* One from before the clock's start wraps around, and so still has its age. */
    const uint64_t age_ms = excess(broker->host.epoch_ms + broker->now_ms, given->unix_ms);
    *event = (struct recorded_event){.sequence = given->sequence,
                                     .time_ms = broker->now_ms - age_ms,
                                     .cause = cause,
                                     .size = given->size,
                                     .duration_ms = given->duration_ms};
    char *next = event->texts;
    event->memory = store_text(&next, given->memory);
    event->name = store_text(&next, given->name);
    event->cgroup = store_text(&next, given->cgroup);
    event->detail = store_text(&next, given->detail);
    event->admin_detail =
        *given->admin_detail ? store_text(&next, given->admin_detail) : event->detail;

    struct event_ring *ring = &broker->events.rings[causes[cause].kind];
    if (ring->count == EVENTS_MAX)
        drop_one(broker, ring);
    struct event_place place = {
        .uid = given->uid, .principal = given->principal, .pid = given->pid, .event = event};
    count_shares(ring, &place, 1);
    ring->places[ring->count++] = place;
    return 0;
}

static void save(const struct broker *broker) {
    if (broker->host.save)
        broker->host.save(broker->host.context, JOURNAL_EVENTS, &(struct error){0});
}

void event_add(struct broker *broker, struct memory *memory, const struct identity *who,
               const char *name, struct event_details what) {
    struct event_log *log = &broker->events;
    ++*(memory ? &memory->counts.events[what.cause] : &log->refused_sessions);
    struct clean_text cgroup = text_cleaned(who->cgroup);
    State__Event event = STATE__EVENT__INIT;
    event.log = log->id;
    event.sequence = ++log->sequence;
    event.total = ++log->rings[causes[what.cause].kind].total;
    event.unix_ms = broker->host.epoch_ms + broker->now_ms;
    event.kind = (char *)kind_names[causes[what.cause].kind];
    event.reason = (char *)causes[what.cause].reason;
    event.pid = who->pid;
    event.uid = who->uid;
    event.principal = who->principal;
    event.name = (char *)name;
    event.cgroup = cgroup.text;
    event.memory = (char *)(memory ? memory->device->name : "");
    event.size = what.size;
    event.duration_ms = what.duration_ms;
    event.detail = (char *)what.detail;
    if (what.admin_detail && strcmp(what.admin_detail, what.detail) != 0)
        event.admin_detail = (char *)what.admin_detail;
    if (keep(broker, what.cause, &event) == 0)
        broker_record(broker, JOURNAL_EVENTS, &STATE_ENTRY(EVENT, event, event.sequence, &event));
    /* Each hand-over has one of these, and does not wait for the disk. */
    if (what.cause != RECLAIM_REQUEST)
        save(broker);
}

int event_recall(struct broker *broker, const State__Event *event) {
    struct event_log *log = &broker->events;
    if (event->sequence <= log->sequence)
        return -EBADMSG;
    log->id = event->log;
    log->sequence = event->sequence;
    for (enum cause cause = 0; cause < CAUSES; cause++) {
        if (strcmp(event->kind, kind_names[causes[cause].kind]) == 0 &&
            strcmp(event->reason, causes[cause].reason) == 0) {
            log->rings[causes[cause].kind].total = event->total;
            return keep(broker, cause, event);
        }
    }
    broker_erase(broker, JOURNAL_EVENTS, event->sequence);
    return 0;
}

void event_of_account(const struct account *account, struct event_details what) {
    const struct client *client = account->client;
    event_add(client->broker, account->memory, client->payer.identity, client->name, what);
}

void broker_note_turned_away(struct broker *broker, const struct identity *identity,
                             const struct client *client, const char *why) {
    event_add(broker, NULL, identity, client ? client->name : "",
              (struct event_details){.cause = REFUSAL_SESSION, .detail = why});
}

void events_forget(struct event_log *log) {
    for (struct event_ring *ring = log->rings; ring < log->rings + EVENT_KINDS; ring++)
        while (ring->count > 0)
            free(ring->places[--ring->count].event);
}

/* ---- Telling ---- */

static void describe_event(const struct event_place *place, const struct client *asker,
                           Wire__Event *out) {
    const struct recorded_event *event = place->event;
    wire__event__init(out);
    out->sequence = event->sequence;
    out->age_ms = asker->broker->now_ms - event->time_ms;
    out->kind = (char *)kind_names[causes[event->cause].kind];
    out->reason = (char *)causes[event->cause].reason;
    out->pid = place->pid;
    out->uid = place->uid;
    out->name = event->name;
    out->cgroup = event->cgroup;
    out->memory = event->memory;
    out->size = event->size;
    out->duration_ms = event->duration_ms;
    out->detail = asker->payer.identity->is_admin ? event->admin_detail : event->detail;
}

static void list_kind(enum event_kind kind, const struct client *asker, uint64_t after,
                      Wire__Events *out) {
    const struct event_ring *ring = &asker->broker->events.rings[kind];
    Wire__EventKind *summary = out->kinds[out->n_kinds++];
    wire__event_kind__init(summary);
    summary->kind = (char *)kind_names[kind];
    summary->total = ring->total;
    for (unsigned i = ring->count; i-- > 0 && ring->places[i].event->sequence > after;) {
        summary->kept++;
        if (identity_may_see(asker->payer.identity, ring->places[i].principal))
            describe_event(&ring->places[i], asker, out->events[out->n_events++]);
        else
            summary->hidden++;
    }
}

static void list_total(const char *memory, enum cause cause, uint64_t count, Wire__Events *out) {
    Wire__EventTotal *total = out->totals[out->n_totals++];
    wire__event_total__init(total);
    total->memory = (char *)memory;
    total->kind = (char *)kind_names[causes[cause].kind];
    total->reason = (char *)causes[cause].reason;
    total->count = count;
}

static void list_totals(struct broker *broker, Wire__Events *out) {
    FOR_EACH_MEMORY (memory, broker)
        for (enum cause cause = 0; cause < MEMORY_CAUSES; cause++)
            list_total(memory->device->name, cause, memory->counts.events[cause], out);
    list_total("", REFUSAL_SESSION, broker->events.refused_sessions, out);
}

static int oldest_first(const void *left, const void *right) {
    const uint64_t a = (*(Wire__Event *const *)left)->sequence,
                   b = (*(Wire__Event *const *)right)->sequence;
    return (a > b) - (a < b);
}

int events_send(const struct client *asker, uint64_t request_id, const Wire__GetEvents *request) {
    struct broker *broker = asker->broker;
    save(broker); /* or the next daemon might use a number again that has been told */
    const uint64_t last = broker->events.sequence;
    const bool is_same_log = request->instance == broker->instance ||
                             (request->log && request->log == broker->events.id);
    const uint64_t after = request->only_totals ? last : is_same_log ? request->after : 0;
    Wire__Events out = WIRE__EVENTS__INIT;
    out.instance = broker->instance;
    out.log = broker->events.id;
    out.last = last;
    out.events = wire_array_new(min_u64(excess(last, after), (uint64_t)EVENT_KINDS * EVENTS_MAX),
                                sizeof **out.events);
    out.kinds = wire_array_new(EVENT_KINDS, sizeof **out.kinds);
    out.totals = wire_array_new(request->only_totals ? broker->memory_count * MEMORY_CAUSES + 1 : 0,
                                sizeof **out.totals);
    const bool has_room = out.events && out.kinds && out.totals;
    if (has_room) {
        for (enum event_kind kind = 0; kind < EVENT_KINDS; kind++)
            list_kind(kind, asker, after, &out);
        qsort(out.events, out.n_events, sizeof *out.events, oldest_first);
        if (request->only_totals)
            list_totals(broker, &out);
        client_send(asker, &WIRE_MESSAGE(EVENTS, events, request_id, &out), -1);
    }
    free(out.events);
    free(out.kinds);
    free(out.totals);
    return has_room ? 0 : -ENOMEM;
}
