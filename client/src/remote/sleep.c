#include "client/src/remote/sleep.h"

#include "client/src/base/background.h"
#include "client/src/base/state.h"
#include "client/src/remote/call.h"
#include "common/clock.h"

/* After this long the daemon hears only of real progress, in case the driver is stuck. */
enum { REASSURE_MS_MAX = 20000 };

struct sleep_orders sleep_orders;

void sleep_orders_init(void) {
    sleep_orders = (struct sleep_orders){.arrived = PTHREAD_COND_INITIALIZER};
}

void sleep_orders_take(const Wire__Message *message, struct memory *memory) {
    if (message->body_case == WIRE__MESSAGE__BODY_SLEEP)
        sleep_orders.sleeps[memory->device] = (struct sleep_order){message->id,
                                                                   connection.session,
                                                                   message->sleep->bytes,
                                                                   message->sleep->idle_ms,
                                                                   message->sleep->drain_ms,
                                                                   memory};
    sleep_orders.must_shed |= message->body_case == WIRE__MESSAGE__BODY_SHED_BACKUP;
    sleep_orders.must_wake |= message->body_case == WIRE__MESSAGE__BODY_WAKE;
    pthread_cond_signal(&sleep_orders.arrived);
}

/* With the lock held. */
static bool is_understood(void) {
    return connection.connected && connection.dial.welcome->welcome->has_sleep;
}

bool sleep_is_in_use(void) {
    bool found = false;
    for (unsigned i = 0; i < connection.memory_count; i++)
        found |= connection.memories[i]->may_sleep;
    return found;
}

void sleep_report_locked(uint64_t session, const struct memory *memory) {
    Wire__Sleeper body = WIRE__SLEEPER__INIT;
    state_lock();
    struct sleep_figures figures = memory->sleep;
    const bool is_wanted = is_understood() && memory->index >= 0 && memory->may_sleep;
    body.memory = (uint32_t)memory->index;
    body.asleep = memory->asleep;
    state_unlock();
    body.is_gated = figures.is_gated;
    body.consented = figures.consented;
    body.resident = figures.resident;
    body.reason = figures.reason;
    body.copied_out = figures.copied_out;
    body.copied_in = figures.copied_in;
    if (is_wanted)
        session_send_locked(session, &WIRE_MESSAGE(SLEEPER, sleeper, 0, &body));
}

void sleep_report(struct memory *memory, struct sleep_figures figures) {
    pthread_mutex_lock(&connection.send_lock);
    state_lock();
    memory->sleep = figures;
    memory->may_sleep = true;
    const uint64_t session = connection.session;
    state_unlock();
    sleep_report_locked(session, memory);
    pthread_mutex_unlock(&connection.send_lock);
}

bool sleep_begin(void) {
    for (size_t i = 0; i < LENGTH(sleep_orders.sleeps); i++) {
        const struct sleep_order order = sleep_orders.sleeps[i];
        sleep_orders.sleeps[i].id = 0;
        if (order.id && order.session == connection.session) {
            sleep_orders.current = order;
            sleep_orders.begun_ms = sleep_orders.reassured_ms = clock_ms();
            sweeper_wake();
            return true;
        }
    }
    return false;
}

/* The daemon's patience is twice an order's drain_ms. */
bool sleep_reassure(const struct memory *memory) {
    state_lock();
    const struct sleep_order order = sleep_orders.current;
    const uint64_t now_ms = order.id ? clock_ms() : 0;
    const bool is_busy =
        order.id && order.memory == memory && now_ms < sleep_orders.begun_ms + REASSURE_MS_MAX;
    const bool is_due = is_busy && now_ms >= sleep_orders.reassured_ms + order.drain_ms / 4;
    if (is_due)
        sleep_orders.reassured_ms = now_ms;
    state_unlock();
    if (is_due) {
        pthread_mutex_lock(&connection.send_lock);
        sleep_report_locked(order.session, memory);
        pthread_mutex_unlock(&connection.send_lock);
    }
    return is_busy;
}

void sleep_answer(const char *reason) {
    state_lock();
    const struct sleep_order order = sleep_orders.current;
    sleep_orders.current.id = 0;
    state_unlock();
    Wire__Slept body = WIRE__SLEPT__INIT;
    body.reason = (char *)reason;
    session_send(order.session, &WIRE_MESSAGE(SLEPT, slept, order.id, &body));
}

static void tell_backup_locked(bool is_news) {
    Wire__Backup body = WIRE__BACKUP__INIT;
    state_lock();
    body.bytes = sleep_orders.backup_bytes;
    const bool is_wanted = is_understood() && (is_news || body.bytes > 0);
    const uint64_t session = connection.session;
    state_unlock();
    if (is_wanted)
        session_send_locked(session, &WIRE_MESSAGE(BACKUP, backup, 0, &body));
}

void backup_tell(uint64_t bytes) {
    pthread_mutex_lock(&connection.send_lock);
    state_lock();
    sleep_orders.backup_bytes = bytes;
    state_unlock();
    tell_backup_locked(true);
    pthread_mutex_unlock(&connection.send_lock);
}

void sleep_report_all(uint64_t session) {
    state_lock();
    const unsigned count = connection.memory_count;
    state_unlock();
    for (unsigned i = 0; i < count; i++)
        sleep_report_locked(session, connection.memories[i]);
    tell_backup_locked(false);
}

uint64_t backup_ask(uint64_t bytes, bool is_early) {
    state_lock();
    const bool can_ask = is_understood();
    const uint64_t session = connection.session;
    /* The daemon may wait for others to shed theirs. The last memory is the host's. */
    const Wire__Welcome *welcome = can_ask ? connection.dial.welcome->welcome : NULL;
    const uint64_t timeout_ms = welcome && welcome->n_memories > 0
                                    ? welcome->memories[welcome->n_memories - 1]->lease_timeout_ms
                                    : 0;
    state_unlock();
    if (!can_ask)
        return 0;
    Wire__Backup body = WIRE__BACKUP__INIT;
    body.bytes = bytes;
    body.is_early = is_early;
    struct call call = {0};
    struct error ignored;
    session_call(session, &WIRE_MESSAGE(BACKUP, backup, 0, &body), &call,
                 timeout_ms + DIAL_TIMEOUT_MS);
    const uint64_t allowed = call_result(&call, WIRE__MESSAGE__BODY_BACKUP_ROOM, &ignored) == 0
                                 ? call.answer->backup_room->bytes
                                 : 0;
    wire_message_free(call.answer);
    return allowed;
}
