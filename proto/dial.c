#include "proto/dial.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/descriptor.h"

void dial_close(struct dial *dial) {
    if (dial->socket >= 0)
        close(dial->socket);
    if (dial->page_descriptor >= 0)
        close(dial->page_descriptor);
    wire_reader_clear(&dial->reader);
    wire_message_free(dial->welcome);
    dial->socket = dial->page_descriptor = -1;
    dial->welcome = NULL;
}

static int connect_to(struct dial *dial, const struct sockaddr_un *address) {
    dial->socket = DESCRIPTOR_OF(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    /* The send timeout also bounds connect(), which blocks on a stopped daemon's full backlog. */
    const struct timeval timeout = {.tv_sec = DIAL_TIMEOUT_MS / 1000};
    if (dial->socket < 0 ||
        setsockopt(dial->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0 ||
        TEMP_FAILURE_RETRY(connect(dial->socket, (const void *)address, sizeof *address)) < 0)
        return -errno;
    return 0;
}

static int greet(struct dial *dial, bool is_chosen, Wire__Hello *hello, struct error *error) {
    /* Whoever serves our memory can read it, and anyone could have made a folder in /tmp. */
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t size = sizeof peer;
    getsockopt(dial->socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    if (peer.uid != geteuid() && peer.uid != 0 && !is_chosen &&
        strcmp(dial->path, NODE_SOCKET) != 0)
        return error_set(error, -ENODEV,
                         "the daemon at %s belongs to uid %u, and this is uid %u; name it in "
                         "GPUCACHE_SOCKET if you trust it, or start your own gpucached",
                         dial->path, peer.uid, geteuid());

    hello->version = WIRE_VERSION;
    /* If the send fails because we were turned away, the reason is still there to be read. */
    wire_send(dial->socket, &WIRE_MESSAGE(HELLO, hello, 0, hello));
    const int r = wire_receive(&dial->reader, dial->socket, DIAL_TIMEOUT_MS, &dial->welcome,
                               &dial->page_descriptor);
    if (r < 0)
        return error_set(error, -ENODEV,
                         "the daemon at %s does not answer (%s); check that it is a running "
                         "gpucached",
                         dial->path, strerror(-r));
    if (dial->welcome->body_case == WIRE__MESSAGE__BODY_WELCOME)
        return 0;
    const bool refused = dial->welcome->body_case == WIRE__MESSAGE__BODY_REFUSE;
    return error_set(error, -ENODEV, "the daemon at %s refuses: %s", dial->path,
                     refused ? dial->welcome->refuse->report : "it sent no welcome");
}

int dial_open(struct dial *dial, const struct socket_paths *paths, Wire__Hello *hello,
              struct error *error) {
    *dial = (struct dial){
        .socket = -1, .page_descriptor = -1, .reader.bytes_max = WIRE_REPLY_BYTES_MAX};
    bool someone_listens = false, is_forbidden = false;
    struct error absent = {"no daemon at"};
    for (unsigned i = 0; i < paths->count; i++) {
        dial->path = paths->addresses[i].sun_path;
        const int r = dial->connect_result = connect_to(dial, &paths->addresses[i]);
        if (r < 0)
            error_append(&absent, "%s %s (%s)", i ? "," : "", dial->path, strerror(-r));
        else if (greet(dial, paths->is_chosen, hello, error) == 0)
            return 0;
        someone_listens |= r == 0;
        is_forbidden |= r == -EACCES;
        dial_close(dial);
    }
    if (someone_listens)
        return -ENODEV;
    return error_set(error, -ENODEV, "%s; start gpucached, or name its socket in GPUCACHE_SOCKET%s",
                     absent.text, is_forbidden ? "; another user's daemon needs users=all" : "");
}
