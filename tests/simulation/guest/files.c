/* The socket, whose bytes become letters and letters bytes, and the other files. */
#include "tests/simulation/guest/guest.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The letter that is being read. */
static struct frame {
    uint8_t *bytes;
    size_t size, taken;
} frame;

static int fail(int cause) {
    errno = cause;
    return -1;
}

static struct process *owner_of(int socket) {
    EXPECT(space_file(own_space(), socket)->kind == FILE_SOCKET);
    return world.running;
}

int socket(int domain, int type, int protocol) {
    return space_open(own_space(), (struct file){FILE_SOCKET, NULL});
}

int setsockopt(int socket, int level, int name, const void *value, socklen_t size) {
    return 0;
}

int getsockopt(int socket, int level, int name, void *value, socklen_t *size) {
    memset(value, 0, *size); /* the daemon is root's */
    return 0;
}

int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t size) {
    fiber_may_be_preempted();
    return socket_connect(owner_of(socket)) ? 0 : fail(ECONNREFUSED);
}

int shutdown(int socket, int how) {
    if (socket < 0)
        return fail(EBADF);
    EXPECT(world.has_faults); /* or it has given up on a sound daemon */
    seen.session_given_up += world.running->is_socket_whole;
    socket_break(owner_of(socket), false);
    return 0;
}

ssize_t sendmsg(int socket, const struct msghdr *header, int flags) {
    fiber_may_be_preempted();
    if (!owner_of(socket)->is_socket_whole)
        return fail(EPIPE);
    const struct iovec *data = header->msg_iov;
    socket_send_frame(world.running, data->iov_base, data->iov_len, header->msg_controllen > 0);
    return (ssize_t)data->iov_len;
}

static void pass_descriptor(struct msghdr *header, struct chunk *chunk) {
    const int descriptor =
        space_open(own_space(), (struct file){chunk ? FILE_CHUNK : FILE_PAGE, chunk});
    struct cmsghdr *control = header->msg_control;
    header->msg_controllen = CMSG_SPACE(sizeof descriptor);
    *control = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(control), &descriptor, sizeof descriptor);
}

static void open_letter(struct letter *letter, struct msghdr *header) {
    Wire__Message *message = letter->message;
    if (message->body_case == WIRE__MESSAGE__BODY_RECLAIM && world.running->is_stingy)
        message->reclaim->bytes = 0;
    free(frame.bytes);
    const size_t size = letter_pack(letter, NULL);
    frame = (struct frame){malloc(size), size, 0};
    letter_pack(letter, frame.bytes);
    if (message->has_fd)
        pass_descriptor(header, letter->chunk);
    letter_free(letter);
}

ssize_t recvmsg(int socket, struct msghdr *header, int flags) {
    struct letter *letter = LIST_FIRST(&owner_of(socket)->inbox, struct letter, link);
    header->msg_controllen = 0;
    if (frame.taken == frame.size) {
        if (!letter || !letter->message)
            return letter ? 0 : fail(EAGAIN);
        open_letter(letter, header);
    }
    const size_t most = min_u64(frame.size - frame.taken, header->msg_iov->iov_len),
                 size = below(16) ? most : 1 + below(most);
    memcpy(header->msg_iov->iov_base, frame.bytes + frame.taken, size);
    frame.taken += size;
    return (ssize_t)size;
}

/* Under another name, as glibc declares that poll() only writes to `files`. */
int guest_poll(struct pollfd *files, nfds_t count, int timeout_ms) __asm__("poll");
int guest_poll(struct pollfd *files, nfds_t count, int timeout_ms) {
    if (files->fd == STDIN_FILENO)
        return 0;
    EXPECT(count == 1 && files->events == POLLIN);
    const struct list *inbox = &owner_of(files->fd)->inbox;
    const uint64_t deadline_ms = timeout_ms < 0 ? TIME_NEVER : world.now_ms + (uint64_t)timeout_ms;
    fiber_may_be_preempted();
    while (frame.taken == frame.size && list_is_empty(inbox)) {
        if (world.now_ms >= deadline_ms)
            return 0;
        fiber_wait(inbox, deadline_ms);
    }
    files->revents = POLLIN;
    return 1;
}

int close(int descriptor) {
    if (space_file(own_space(), descriptor)->kind == FILE_SOCKET) {
        socket_close(world.running);
        frame.taken = frame.size;
    }
    space_close(own_space(), descriptor);
    return 0;
}

int open(const char *path, int flags, ...) {
    for (unsigned memory = 0; memory < HOST; memory++)
        if (strcmp(path, devices[memory].nodes[0].path) == 0)
            return space_open(own_space(), (struct file){FILE_NODE, NULL});
    return fail(ENOENT);
}

FILE *fopen(const char *path, const char *mode) {
    errno = ENOENT;
    return NULL;
}

/* What a fortified build calls for open() without a mode. */
int __open64_2(const char *path, int flags);
int __open64_2(const char *path, int flags) {
    return open(path, flags);
}

ssize_t write(int descriptor, const void *bytes, size_t size) {
    EXPECT(descriptor == STDERR_FILENO);
    TRACE("place %u logs %.*s", world.running->place, (int)size - 1, (const char *)bytes);
    return (ssize_t)size;
}
