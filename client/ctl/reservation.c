#include "client/ctl/reservation.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "client/ctl/control.h"
#include "client/ctl/gpu.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "proto/nodes.h"

enum { REDIAL_MS = 100, NOTICE_MS = 500, YIELD_MS = 2000 };

static const Wire__Welcome *welcome_of(const struct reservation *reservation) {
    return reservation->dial.welcome->welcome;
}

/* ---- Which memories ---- */

static bool is_same(const struct reserved_memory *memory, const Wire__Memory *served) {
    return memory->kind == served->kind &&
           (memory->kind != WIRE__KIND__KIND_CUDA ||
            (served->uuid.len == sizeof memory->uuid &&
             memcmp(served->uuid.data, memory->uuid, sizeof memory->uuid) == 0));
}

static bool is_served(const struct reserved_memory *memory, const Wire__Welcome *welcome) {
    for (size_t i = 0; i < welcome->n_memories; i++)
        if (is_same(memory, welcome->memories[i]))
            return true;
    return false;
}

/* A GPU's number is the caller's own, as the job will see it. */
static int find_memory(const char *name, struct reserved_memory *memory, struct error *error) {
    const int device = gpu_named(name);
    memory->kind = device >= 0                       ? WIRE__KIND__KIND_CUDA
                   : strcasecmp(name, "host") == 0   ? WIRE__KIND__KIND_HOST
                   : strcasecmp(name, "pinned") == 0 ? WIRE__KIND__KIND_PINNED
                                                     : WIRE__KIND__KIND_UNKNOWN;
    if (memory->kind == WIRE__KIND__KIND_UNKNOWN)
        return error_set(error, STATUS_NO_DAEMON,
                         "there is no memory \"%s\"; use cuda:N, pinned or host", name);
    if (device >= 0 && gpu_uuid(device, memory->uuid, error) < 0)
        return error_prefix(error, STATUS_NO_DAEMON,
                            "this process has no cuda:%d; check CUDA_VISIBLE_DEVICES, or use "
                            "--memory host: ",
                            device);
    return STATUS_OK;
}

static int add_memory(struct reservation *reservation, const char *name, struct error *error) {
    if (reservation->memory_count == RESERVED_MEMORIES_MAX)
        return error_set(error, STATUS_USAGE, "--memory names at most %d memories",
                         RESERVED_MEMORIES_MAX);
    struct reserved_memory *memory = &reservation->memories[reservation->memory_count++];
    const int status = find_memory(name, memory, error);
    if (status == STATUS_OK && !is_served(memory, welcome_of(reservation)))
        return error_set(error, STATUS_NO_DAEMON,
                         "the daemon does not serve this process's %s; gpucachectl stats shows "
                         "what it has",
                         name);
    return status;
}

static const char *default_memory(const Wire__Welcome *welcome) {
    for (size_t i = 0; i < welcome->n_memories; i++)
        if (welcome->memories[i]->kind == WIRE__KIND__KIND_CUDA)
            return "cuda:0";
    return "host";
}

static int add_memories(struct reservation *reservation, struct error *error) {
    const char *given = reservation->arguments->memory;
    char *list = strdup(given ? given : default_memory(welcome_of(reservation)));
    int status = list ? STATUS_OK : error_set(error, STATUS_FAILED, "out of host memory");
    for (char *rest = list; rest && status == STATUS_OK;)
        status = add_memory(reservation, text_trim(strsep(&rest, ",")), error);
    free(list);
    return status;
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
    struct socket_paths paths;
    if (socket_paths_find(&paths, arguments->socket, error) < 0)
        return STATUS_USAGE;
    int status = control_open(&reservation->dial, &paths, error);
    if (status != STATUS_OK)
        return status;
    if ((status = pin_socket(reservation, reservation->dial.path, error)) == STATUS_OK)
        status = add_memories(reservation, error);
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

static bool is_wanted(const struct reservation *reservation, uint32_t index) {
    for (size_t i = 0; i < reservation->memory_count; i++)
        if (is_same(&reservation->memories[i], welcome_of(reservation)->memories[index]))
            return true;
    return false;
}

/* All jobs ask in the daemon's order, so no two wait for each other. */
static void ask_from(struct reservation *reservation, uint32_t index) {
    while (index < welcome_of(reservation)->n_memories && !is_wanted(reservation, index))
        index++;
    reservation->next_index = index;
    if (is_granted(reservation))
        return;
    Wire__StartJob body = WIRE__START_JOB__INIT;
    body.job = reservation->job;
    body.memory = index;
    if (reservation->arguments->limit)
        body.limit = (char *)reservation->arguments->limit;
    if (reservation->arguments->reserve)
        body.reserve = (char *)reservation->arguments->reserve;
    body.wait_ms = reservation->deadline_ms == TIME_NEVER
                       ? TIME_NEVER
                       : excess(reservation->deadline_ms, clock_ms());
    /* If a node does not open, the daemon's refusal says why. */
    const int socket = reservation->dial.socket;
    if (nodes_show(socket, welcome_of(reservation), index) == -ECONNRESET ||
        wire_send(socket, &WIRE_MESSAGE(START_JOB, start_job, index + 1, &body)) < 0)
        reservation_close(reservation);
}

/* Returns the status of a refusal. A lost daemon is no failure. */
static int read_answer(struct reservation *reservation, struct error *error) {
    struct dial *dial = &reservation->dial;
    Wire__Message *answer;
    if (control_receive(dial, DIAL_TIMEOUT_MS, &answer, error) != STATUS_OK) {
        reservation_close(reservation);
        return STATUS_OK;
    }
    const int status = control_check(dial, answer, WIRE__MESSAGE__BODY_DONE, error);
    wire_message_free(answer);
    ask_from(reservation, reservation->next_index + 1);
    return status;
}

/* A new daemon does not know yet what running jobs and processes hold, and would give it away. So a
 * job that has not started leaves them time to say, and only then asks. */
static void redial(struct reservation *reservation) {
    struct error ignored;
    const bool is_there =
        control_open(&reservation->dial, &reservation->paths, &ignored) == STATUS_OK;
    reservation->is_yielding = is_there && !reservation->has_started && !reservation->is_yielding;
    if (reservation->is_yielding)
        reservation_close(reservation);
    else if (is_there)
        ask_from(reservation, 0);
    reservation->redial_ms = clock_ms() + (reservation->is_yielding ? YIELD_MS : REDIAL_MS);
}

/* Waits for the daemon, for `other` or until then, and takes one step. */
static int advance(struct reservation *reservation, struct pollfd *other, uint64_t until_ms,
                   struct error *error) {
    struct pollfd polled[] = {*other, {.fd = reservation->dial.socket, .events = POLLIN}};
    if (!is_connected(reservation))
        until_ms = min_u64(until_ms, reservation->redial_ms);
    poll(polled, LENGTH(polled), poll_timeout_until(until_ms));
    *other = polled[0];
    if (polled[1].revents)
        return read_answer(reservation, error);
    if (is_connected(reservation) || other->revents || clock_ms() < reservation->redial_ms)
        return STATUS_OK;
    redial(reservation);
    return STATUS_OK;
}

int reservation_wait(struct reservation *reservation, uint64_t wait_ms, struct error *error) {
    reservation->deadline_ms = time_after(clock_ms(), wait_ms);
    const uint64_t last_ms =
        time_after(reservation->deadline_ms, control_timeout_ms(&reservation->dial));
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
