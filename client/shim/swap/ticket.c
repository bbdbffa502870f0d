#include "client/shim/swap/ticket.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

/* An abstract name, which ends with the process. */
socklen_t ticket_address(uint64_t door, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                                "gpucache-ipc-%" PRIx64, door);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

void ticket_set_timeouts(int socket, int seconds) {
    const struct timeval timeout = {.tv_sec = seconds};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
}

static struct msghdr message_of(struct iovec *body, union control *control) {
    memset(control, 0, sizeof *control);
    return (struct msghdr){.msg_iov = body,
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof *control};
}

bool ticket_send_piece(int socket, const struct ticket_piece *piece, int descriptor) {
    union control control;
    struct iovec body = {(void *)piece, sizeof *piece};
    const struct msghdr message = message_of(&body, &control);
    control.header.cmsg_len = CMSG_LEN(sizeof descriptor);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) == sizeof *piece;
}

int ticket_receive_piece(int socket, struct ticket_piece *piece) {
    union control control;
    struct iovec body = {piece, sizeof *piece};
    struct msghdr message = message_of(&body, &control);
    const ssize_t length = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    int descriptor = -1;
    if (length >= 0 && CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
    if (descriptor < 0 || length == sizeof *piece)
        return descriptor;
    close(descriptor);
    return -1;
}
