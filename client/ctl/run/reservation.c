#include "client/ctl/run/reservation.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "client/ctl/control.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/priority.h"
#include "proto/nodes.h"

enum { REDIAL_MS = 100, NOTICE_MS = 500 };

static const Wire__Welcome *welcome_of(const struct reservation *reservation) {
    return reservation->dial.welcome->welcome;
}

/* The job may change its folder, and must not go on to another daemon. */
static int pin_socket(struct reservation *reservation, const char *path, struct error *error) {
    char absolute[PATH_MAX];
    if (path[0] != '/' && !realpath(path, absolute))
        return error_set(error, STATUS_FAILED, "%s: %s", path, strerror(errno));
    if (socket_paths_find(&reservation->paths, path[0] == '/' ? path : absolute, error) < 0)
        return STATUS_USAGE;
    reservation->dial.path = reservation->paths.addresses[0].sun_path;
    return STATUS_OK;
}

int reservation_open(struct reservation *reservation, const struct arguments *arguments,
                     struct error *error) {
    *reservation = (struct reservation){.arguments = arguments, .job = clock_ns()};
    (void)!getrandom(&reservation->job, sizeof reservation->job, 0);
    reservation->job |= 1;
    if (arguments->priority &&
        priority_parse("--priority", arguments->priority, &reservation->priority, error) < 0)
        return STATUS_USAGE;
    struct socket_paths paths;
    if (socket_paths_find(&paths, arguments->socket, error) < 0)
        return STATUS_USAGE;
    int status = control_open(&reservation->dial, &paths, error);
    if (status != STATUS_OK)
        return status;
    if ((status = pin_socket(reservation, reservation->dial.path, error)) == STATUS_OK)
        status = placement_read(&reservation->placement, arguments, welcome_of(reservation), error);
    if (status != STATUS_OK)
        reservation_close(reservation);
    return status;
}

void reservation_close(struct reservation *reservation) {
    dial_close(&reservation->dial);
    reservation->redial_ms = clock_ms() + REDIAL_MS;
}

/* ---- Asking ---- */

static bool is_connected(const struct reservation *reservation) {
    return reservation->dial.socket >= 0;
}

static bool is_granted(const struct reservation *reservation) {
    return is_connected(reservation) &&
           reservation->next_index >= welcome_of(reservation)->n_memories;
}

static void send_request(struct reservation *reservation, Wire__StartJob *body, bool is_shown) {
    body->job = reservation->job;
    body->has_priority = reservation->arguments->priority != NULL;
    body->priority = reservation->priority;
    body->wait_ms = reservation->deadline_ms == TIME_NEVER
                        ? TIME_NEVER
                        : excess(reservation->deadline_ms, clock_ms());
    if (!is_shown || wire_send(reservation->dial.socket,
                               &WIRE_MESSAGE(START_JOB, start_job, body->memory + 1, body)) < 0)
        reservation_close(reservation);
}

/* Returns false if the daemon has gone. If a node does not open, its refusal says why. */
static bool show_nodes(const struct reservation *reservation, uint32_t index) {
    return nodes_show(reservation->dial.socket, welcome_of(reservation), index) != -ECONNRESET;
}

/* Returns false if the daemon has none of the GPUs any more. */
static bool ask_for_any(struct reservation *reservation) {
    const Wire__Welcome *welcome = welcome_of(reservation);
    uint32_t alternatives[JOB_MEMORIES_MAX];
    Wire__StartJob body = WIRE__START_JOB__INIT;
    body.alternatives = alternatives;
    bool is_shown = true;
    for (uint32_t i = 0; i < welcome->n_memories && body.n_alternatives < JOB_MEMORIES_MAX; i++) {
        if (welcome->memories[i]->kind != WIRE__KIND__KIND_CUDA ||
            !placement_has(&reservation->placement, welcome->memories[i]))
            continue;
        placement_terms(&reservation->placement, welcome, i, &body);
        body.memory = alternatives[body.n_alternatives++] = i;
        is_shown &= show_nodes(reservation, i);
    }
    if (body.n_alternatives > 0)
        send_request(reservation, &body, is_shown);
    return body.n_alternatives > 0;
}

/* All jobs ask in the daemon's order, so no two wait for each other. */
static void ask_from(struct reservation *reservation, uint32_t index) {
    const Wire__Welcome *welcome = welcome_of(reservation);
    reservation->next_index = 0;
    if (reservation->placement.is_undecided) {
        if (!ask_for_any(reservation))
            reservation_close(reservation);
        return;
    }
    Wire__StartJob body = WIRE__START_JOB__INIT;
    while (index < welcome->n_memories &&
           !placement_terms(&reservation->placement, welcome, index, &body))
        index++;
    body.memory = reservation->next_index = index;
    if (!is_granted(reservation))
        send_request(reservation, &body, !*body.reserve || show_nodes(reservation, index));
}

/* Returns the status of a refusal. A lost daemon is no failure. */
static int read_answer(struct reservation *reservation, struct error *error) {
    struct dial *dial = &reservation->dial;
    Wire__Message *answer;
    if (control_receive(dial, DIAL_TIMEOUT_MS, &answer, error) != STATUS_OK) {
        reservation_close(reservation);
        return STATUS_OK;
    }
    const bool was_undecided = reservation->placement.is_undecided;
    const int status = control_check(
        dial, answer, was_undecided ? WIRE__MESSAGE__BODY_PLACED : WIRE__MESSAGE__BODY_DONE, error);
    const Wire__Welcome *welcome = welcome_of(reservation);
    if (was_undecided && status == STATUS_OK && answer->placed->memory < welcome->n_memories)
        placement_decide(&reservation->placement, welcome->memories[answer->placed->memory]);
    wire_message_free(answer);
    if (status == STATUS_OK || reservation->has_started)
        ask_from(reservation, was_undecided ? 0 : reservation->next_index + 1);
    return status;
}

static void redial(struct reservation *reservation) {
    struct error ignored;
    reservation->redial_ms = clock_ms() + REDIAL_MS;
    if ((reservation->has_started ? control_resume : control_open)(
            &reservation->dial, &reservation->paths, &ignored) == STATUS_OK)
        ask_from(reservation, 0);
}

/* Waits for the daemon, for `other` or until then, and takes one step. */
static int advance(struct reservation *reservation, struct pollfd *other, uint64_t until_ms,
                   struct error *error) {
    struct pollfd polled[] = {*other, {.fd = reservation->dial.socket, .events = POLLIN}};
    if (!is_connected(reservation))
        until_ms = min_u64(until_ms, reservation->redial_ms);
    poll(polled, LENGTH(polled), poll_timeout_until(until_ms));
    *other = polled[0];
    reservation->has_heard = polled[1].revents;
    if (polled[1].revents)
        return read_answer(reservation, error);
    if (is_connected(reservation) || other->revents || clock_ms() < reservation->redial_ms)
        return STATUS_OK;
    redial(reservation);
    return STATUS_OK;
}

int reservation_wait(struct reservation *reservation, uint64_t wait_ms, struct error *error) {
    reservation->deadline_ms = time_after(clock_ms(), wait_ms);
    const uint64_t timeout_ms = control_timeout_ms(&reservation->dial);
    uint64_t last_ms = time_after(reservation->deadline_ms, timeout_ms);
    uint64_t notice_ms = clock_ms() + NOTICE_MS;
    ask_from(reservation, 0);
    while (!is_granted(reservation)) {
        if (clock_ms() >= last_ms)
            return error_set(error, STATUS_NO_DAEMON,
                             "the daemon at %s has gone, or does not answer; check its log",
                             reservation->paths.addresses[0].sun_path);
        if (clock_ms() >= notice_ms) {
            log_info("waiting for memory to come free; gpucachectl stats shows who holds it");
            notice_ms = TIME_NEVER;
        }
        const int status =
            advance(reservation, &(struct pollfd){.fd = -1}, min_u64(notice_ms, last_ms), error);
        if (status != STATUS_OK)
            return status;
        /* This process may have been stopped, with the answer waiting. */
        if (is_connected(reservation) && reservation->has_heard)
            last_ms = max_u64(last_ms, time_after(clock_ms(), timeout_ms));
    }
    reservation->deadline_ms = TIME_NEVER;
    reservation->has_started = true;
    return STATUS_OK;
}

void reservation_keep_until(struct reservation *reservation, int other) {
    struct error error;
    for (struct pollfd polled = {.fd = other, .events = POLLIN}; !polled.revents;)
        if (advance(reservation, &polled, TIME_NEVER, &error) != STATUS_OK)
            log_warning("the job goes on, but the new daemon refuses it: %s", error.text);
}
