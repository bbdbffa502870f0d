#include "client/ctl/control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/status.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "proto/jobs.h"

static int open_session(struct dial *dial, const struct socket_paths *paths, bool is_first,
                        struct error *error) {
    struct jobs jobs = jobs_from_environment();
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.control = true;
    hello.is_first = is_first;
    hello.name = program_invocation_short_name;
    hello.jobs = jobs.numbers;
    hello.n_jobs = jobs.count;
    return dial_open(dial, paths, &hello, error) < 0 ? STATUS_NO_DAEMON : STATUS_OK;
}

int control_open(struct dial *dial, const struct socket_paths *paths, struct error *error) {
    return open_session(dial, paths, true, error);
}

int control_resume(struct dial *dial, const struct socket_paths *paths, struct error *error) {
    return open_session(dial, paths, false, error);
}

uint64_t control_timeout_ms(const struct dial *dial) {
    const Wire__Welcome *welcome = dial->welcome->welcome;
    uint64_t wait_ms = 0;
    for (size_t i = 0; i < welcome->n_memories; i++)
        wait_ms = max_u64(wait_ms, welcome->memories[i]->lease_timeout_ms);
    return time_after(wait_ms, DIAL_TIMEOUT_MS);
}

int control_explain_silence(const struct dial *dial, int code, struct error *error) {
    error_set(error, 0, "the daemon at %s does not answer (%s); check its log", dial->path,
              strerror(-code));
    return STATUS_NO_DAEMON;
}

int control_receive(struct dial *dial, uint64_t timeout_ms, Wire__Message **answer,
                    struct error *error) {
    int descriptor = -1;
    const int r = wire_receive(&dial->reader, dial->socket, timeout_ms, answer, &descriptor);
    if (descriptor >= 0)
        close(descriptor);
    return r < 0 ? control_explain_silence(dial, r, error) : STATUS_OK;
}

int control_check(const struct dial *dial, const Wire__Message *answer,
                  Wire__Message__BodyCase expected, struct error *error) {
    if (answer->body_case == expected)
        return STATUS_OK;
    if (answer->body_case != WIRE__MESSAGE__BODY_REFUSE)
        return error_set(error, STATUS_FAILED,
                         "the daemon at %s gave an answer of an unknown kind; use the "
                         "gpucachectl that came with it",
                         dial->path);
    const int code = (int)min_u64(answer->refuse->error, INT_MAX);
    return error_set(error, code ? status_of(-code) : STATUS_FAILED, "%s", answer->refuse->report);
}

static int receive_expected(struct dial *dial, uint64_t timeout_ms,
                            Wire__Message__BodyCase expected, Wire__Message **answer,
                            struct error *error) {
    int status = control_receive(dial, timeout_ms, answer, error);
    if (status == STATUS_OK &&
        (status = control_check(dial, *answer, expected, error)) != STATUS_OK) {
        wire_message_free(*answer);
        *answer = NULL;
    }
    return status;
}

/* A crowded node's clients come in several messages. */
static int receive_more_clients(struct dial *dial, Wire__Stats *stats, struct error *error) {
    Wire__Message *answer;
    const int status =
        receive_expected(dial, DIAL_TIMEOUT_MS, WIRE__MESSAGE__BODY_STATS, &answer, error);
    if (status != STATUS_OK)
        return status;
    Wire__Stats *part = answer->stats;
    Wire__ClientStats **all =
        reallocarray(stats->clients, stats->n_clients + part->n_clients + 1, sizeof *all);
    if (all) {
        stats->clients = all;
        for (size_t i = 0; i < part->n_clients; i++)
            all[stats->n_clients++] = part->clients[i];
        part->n_clients = 0;
        stats->more = part->more;
    }
    wire_message_free(answer);
    return all ? STATUS_OK : error_set(error, STATUS_FAILED, "no host memory for the statistics");
}

static uint64_t timeout_for(const struct dial *dial, const Wire__Message *question) {
    switch (question->body_case) {
    case WIRE__MESSAGE__BODY_TRIM:
    case WIRE__MESSAGE__BODY_GET_LABELS:
        return control_timeout_ms(dial); /* they wait for clients as long as a lease does */
    case WIRE__MESSAGE__BODY_SET_ASLEEP:
        return TIME_NEVER; /* the daemon waits for as long as the copying goes on */
    default:
        return DIAL_TIMEOUT_MS;
    }
}

static int exchange(struct dial *dial, const Wire__Message *question,
                    Wire__Message__BodyCase expected, Wire__Message **answer, struct error *error) {
    const int r = wire_send(dial->socket, question);
    if (r < 0)
        return control_explain_silence(dial, r, error);
    int status = receive_expected(dial, timeout_for(dial, question), expected, answer, error);
    while (status == STATUS_OK && expected == WIRE__MESSAGE__BODY_STATS && (*answer)->stats->more) {
        if ((status = receive_more_clients(dial, (*answer)->stats, error)) != STATUS_OK) {
            wire_message_free(*answer);
            *answer = NULL;
        }
    }
    return status;
}

int control_ask(const char *socket, const Wire__Message *question, Wire__Message__BodyCase expected,
                Wire__Message **answer, struct error *error) {
    struct socket_paths paths;
    if (socket_paths_find(&paths, socket, error) < 0)
        return STATUS_USAGE;

    struct dial dial;
    if (control_open(&dial, &paths, error) != STATUS_OK)
        return STATUS_NO_DAEMON;
    const int status = exchange(&dial, question, expected, answer, error);
    dial_close(&dial);
    return status;
}

int control_get_stats(const char *socket, Wire__Message **answer, struct error *error) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    return control_ask(socket, &WIRE_MESSAGE(GET_STATS, get_stats, 1, &empty),
                       WIRE__MESSAGE__BODY_STATS, answer, error);
}
