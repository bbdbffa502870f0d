#include "daemon/systemd/notice.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/procfs.h"
#include "proto/wire.h"

const char *notice_text(char text[NOTICE_BYTES], const char *name, int descriptor) {
    /* A GPU's descriptor may poll as failed, for which systemd would drop it. */
    snprintf(text, NOTICE_BYTES, "%s\nFDNAME=%s",
             descriptor >= 0 ? "FDSTORE=1\nFDPOLL=0" : "FDSTOREREMOVE=1", name);
    return text;
}

int notice_send(int socket, const char *name, int descriptor) {
    char text[NOTICE_BYTES];
    notice_text(text, name, descriptor);
    const ssize_t sent = wire_write(socket, (const uint8_t *)text, strlen(text), descriptor);
    return sent < 0 ? (int)sent : 0;
}

static void read_lines(char *text, struct notice *notice) {
    for (const char *line, *name; (line = strsep(&text, "\n"));) {
        if ((name = procfs_after(line, "FDNAME=")))
            snprintf(notice->name, sizeof notice->name, "%s", name);
        else if (strcmp(line, "FDSTORE=1") == 0)
            notice->kind = NOTICE_STORE;
        else if (strcmp(line, "FDSTOREREMOVE=1") == 0)
            notice->kind = NOTICE_REMOVE;
        else if (strcmp(line, NOTICE_READY) == 0)
            notice->kind = NOTICE_END_OF_LIST;
    }
}

int notice_receive(int socket, struct notice *notice) {
    char text[NOTICE_BYTES] = "";
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.bytes = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){text, sizeof text - 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t size;
    /* A peer that dies with packets unread causes one error, ahead of the packets that it sent. */
    do
        size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size <= 0)
        return size < 0 ? -errno : -EPIPE;
    *notice = (struct notice){.descriptor = -1};
    if (control.header.cmsg_type == SCM_RIGHTS)
        memcpy(&notice->descriptor, CMSG_DATA(&control.header), sizeof notice->descriptor);
    read_lines(text, notice);
    if (notice->kind == NOTICE_STORE)
        return notice->descriptor >= 0 ? 0 : -EMFILE;
    if (notice->descriptor >= 0)
        close(notice->descriptor);
    notice->descriptor = -1;
    return 0;
}

int notice_check_peer(int socket, struct error *error) {
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    if (peer.uid == 0 || peer.uid == geteuid())
        return 0;
    return error_set(error, -EACCES,
                     "it belongs to uid %u, and this is uid %u; run the daemon and the holder as "
                     "one user",
                     peer.uid, geteuid());
}
