#include "client/ctl/control.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/command.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "proto/dial.h"

/* A trim waits for clients as long as a lease does; all else is answered at once. */
static uint64_t answer_timeout_ms(const struct dial *dial, const Wire__Message *question) {
    const Wire__Welcome *welcome = dial->welcome->welcome;
    uint64_t wait_ms = 0;
    if (question->body_case == WIRE__MESSAGE__BODY_TRIM)
        for (size_t i = 0; i < welcome->n_memories; i++)
            wait_ms = max_u64(wait_ms, welcome->memories[i]->lease_timeout_ms);
    return time_after(wait_ms, DIAL_TIMEOUT_MS);
}

static int exchange(struct dial *dial, const Wire__Message *question,
                    Wire__Message__BodyCase expected, Wire__Message **answer, struct error *error) {
    int descriptor = -1;
    int r = wire_send(dial->socket, question);
    if (r == 0)
        r = wire_receive(&dial->reader, dial->socket, answer_timeout_ms(dial, question), answer,
                         &descriptor);
    if (r < 0)
        return error_set(error, STATUS_NO_DAEMON,
                         "the daemon at %s does not answer (%s); check its log", dial->path,
                         strerror(-r));
    if (descriptor >= 0)
        close(descriptor);
    if ((*answer)->body_case == expected)
        return STATUS_OK;

    int status;
    if ((*answer)->body_case == WIRE__MESSAGE__BODY_REFUSE)
        status =
            error_set(error, (*answer)->refuse->error == ENODEV ? STATUS_NO_DAEMON : STATUS_FAILED,
                      "%s", (*answer)->refuse->report);
    else
        status = error_set(error, STATUS_FAILED,
                           "the daemon at %s gave an answer of an unknown kind; use the "
                           "gpucachectl that came with it",
                           dial->path);
    wire_message_free(*answer);
    *answer = NULL;
    return status;
}

int control_ask(const char *socket, const Wire__Message *question, Wire__Message__BodyCase expected,
                Wire__Message **answer, struct error *error) {
    struct socket_paths paths;
    if (socket_paths_find(&paths, socket, error) < 0)
        return STATUS_USAGE;

    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.control = true;
    hello.name = program_invocation_short_name;
    struct dial dial;
    if (dial_open(&dial, &paths, &hello, error) < 0)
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
