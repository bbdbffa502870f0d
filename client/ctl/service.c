/* gpucachectl stop and reload */
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "client/ctl/command.h"
#include "client/ctl/control.h"

/* A reload looks up names, perhaps in a slow directory, and a stop waits for each GPU. */
enum { PATIENCE_MS = 120000 };

/* With STATUS_OK the session is open. `descriptor` is the answer's, or -1. */
static int command(struct dial *dial, const struct socket_paths *paths,
                   const Wire__Message *request, int *descriptor, struct error *error) {
    if (control_open(dial, paths, error) != STATUS_OK)
        return STATUS_NO_DAEMON;
    Wire__Message *answer = NULL;
    int r = wire_send(dial->socket, request);
    if (r == 0)
        r = wire_receive(&dial->reader, dial->socket, PATIENCE_MS, &answer, descriptor);
    const int status = r < 0 ? control_explain_silence(dial, r, error)
                             : control_check(dial, answer, WIRE__MESSAGE__BODY_DONE, error);
    wire_message_free(answer);
    if (status != STATUS_OK)
        dial_close(dial);
    return status;
}

int command_stop(const struct arguments *arguments, struct error *error) {
    struct socket_paths paths;
    if (socket_paths_find(&paths, arguments->socket, error) < 0)
        return STATUS_USAGE;
    struct dial dial;
    int pidfd = -1;
    Wire__Empty empty = WIRE__EMPTY__INIT;
    int status = command(&dial, &paths, &WIRE_MESSAGE(STOP, stop, 1, &empty), &pidfd, error);
    if (status != STATUS_OK)
        return status;
    /* Where the kernel has no pidfd, the end of the session must do. */
    struct pollfd end = {.fd = pidfd >= 0 ? pidfd : dial.socket, .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&end, 1, PATIENCE_MS)) > 0)
        printf("Stopped the daemon at %s.\n", dial.path);
    else
        status = error_set(error, STATUS_FAILED,
                           "the daemon at %s has not ended in %d s; see its log and the kernel's",
                           dial.path, PATIENCE_MS / 1000);
    if (pidfd >= 0)
        close(pidfd);
    dial_close(&dial);
    return status;
}

int command_reload(const struct arguments *arguments, struct error *error) {
    struct socket_paths paths;
    if (socket_paths_find(&paths, arguments->socket, error) < 0)
        return STATUS_USAGE;
    struct dial dial;
    int none;
    Wire__Empty empty = WIRE__EMPTY__INIT;
    const int status =
        command(&dial, &paths, &WIRE_MESSAGE(RELOAD, reload, 1, &empty), &none, error);
    if (status != STATUS_OK)
        return status;
    printf("The daemon at %s has reloaded its settings.\n", dial.path);
    dial_close(&dial);
    return STATUS_OK;
}
