#include "client/src/remote/call.h"

#include <errno.h>
#include <pthread.h>
#include <sys/socket.h>

#include "client/src/base/state.h"
#include "client/src/remote/activity.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/text.h"

enum { ERRNO_MAX = 4095, SLICE_MS = 500, PING_MS = 1000 };

int session_lost(struct error *error) {
    return error_set(error, -ECONNRESET,
                     "the daemon has gone, or does not answer; check that gpucached runs");
}

/* With the lock held. Time in which this process did not run, as when it is stopped, does not
 * count: its reader could not take the answer then. Returns false, without an answer, once the
 * thread wants to stop. */
static bool await_answer(struct call *call, uint64_t timeout_ms, struct deadline *deadline) {
    for (uint64_t now_ms = clock_ms(); !call->done && timeout_ms > 0;) {
        const uint64_t slice_ms = min_u64(timeout_ms, SLICE_MS), before_ms = now_ms;
        const bool was_woken =
            state_wait(&state.answered,
                       min_u64(now_ms + slice_ms, deadline ? deadline->next_poll_ms : TIME_NEVER));
        if (!was_woken && deadline) {
            struct error ignored;
            state_unlock();
            const int r = deadline_poll(deadline, &ignored);
            state_lock();
            if (r < 0)
                return false;
        }
        now_ms = clock_ms();
        if (now_ms - before_ms <= slice_ms + SLICE_MS)
            timeout_ms = excess(timeout_ms, now_ms - before_ms);
        else
            timeout_ms = max_u64(excess(timeout_ms, slice_ms), SLICE_MS);
    }
    return true;
}

/* With the lock held. */
static void cancel(uint64_t session, const struct call *call) {
    Wire__Cancel body = WIRE__CANCEL__INIT;
    body.request = call->id;
    state_unlock();
    session_send(session, &WIRE_MESSAGE(CANCEL, cancel, 0, &body));
    state_lock();
}

static void begin_call(uint64_t session, Wire__Message *message, struct call *call) {
    /* Calls are sent in the order of their ids. */
    pthread_mutex_lock(&connection.send_lock);
    state_lock();
    call->done = connection_socket(session) < 0;
    call->id = message->id = ++connection.last_call_id;
    list_append(&connection.calls, &call->link);
    state_unlock();
    session_send_locked(session, message);
    pthread_mutex_unlock(&connection.send_lock);
}

static void end_call(uint64_t session, struct call *call, uint64_t timeout_ms) {
    state_lock();
    if (!await_answer(call, timeout_ms, call->deadline)) {
        cancel(session, call);
        await_answer(call, DIAL_TIMEOUT_MS, NULL);
    }
    /* The daemon answers all that it is asked, so it is stopped or stuck. */
    if (!call->done) {
        connection.dial_was_slow = true;
        shutdown(connection_socket(session), SHUT_RDWR);
    }
    list_remove(&call->link);
    state_unlock();
    if (call->deadline) /* the program has waited all this time, and so was not idle */
        activity_note();
}

void session_call(uint64_t session, Wire__Message *message, struct call *call,
                  uint64_t timeout_ms) {
    begin_call(session, message, call);
    end_call(session, call, timeout_ms);
}

void session_call_patiently(uint64_t session, Wire__Message *message, struct call *call) {
    begin_call(session, message, call);
    state_lock();
    while (await_answer(call, PING_MS, call->deadline) && !call->done) {
        state_unlock();
        session_synchronize();
        state_lock();
    }
    state_unlock();
    end_call(session, call, DIAL_TIMEOUT_MS);
}

int call_result(const struct call *call, Wire__Message__BodyCase expected, struct error *error) {
    const Wire__Message *answer = call->answer;
    if (answer && answer->body_case == expected)
        return 0;
    if (call->deadline && call->deadline->is_interrupted)
        return deadline_poll(call->deadline, error);
    if (!answer)
        return session_lost(error);
    if (answer->body_case != WIRE__MESSAGE__BODY_REFUSE)
        return error_set(error, -EIO, "the daemon gave an answer of an unknown kind");
    text_clean(error->text, sizeof error->text, answer->refuse->report);
    const uint32_t code = answer->refuse->error;
    return code > 0 && code <= ERRNO_MAX ? -(int)code : -EIO;
}

void session_synchronize(void) {
    state_lock();
    const uint64_t session = connection.session;
    state_unlock();
    Wire__Empty empty = WIRE__EMPTY__INIT;
    struct call call = {0};
    session_call(session, &WIRE_MESSAGE(PING, ping, 0, &empty), &call, DIAL_TIMEOUT_MS);
    wire_message_free(call.answer);
}
