#include "tests/gpu/peer.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void give_up(const char *what) {
    perror(what);
    _exit(EXIT_FAILURE);
}

struct peer peer_start(void (*body)(int fd)) {
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds) < 0)
        give_up("socketpair");
    fflush(NULL);
    const pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        give_up("fork");
    if (pid > 0) {
        close(fds[1]);
        return (struct peer){pid, fds[0]};
    }
    close(fds[0]);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(PEER_LOST);
    body(fds[1]);
    fflush(NULL);
    _exit(EXIT_SUCCESS);
}

int peer_join(struct peer peer) {
    int status;
    while (waitpid(peer.pid, &status, 0) < 0)
        if (errno != EINTR)
            give_up("waitpid");
    close(peer.fd);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void peer_kill(struct peer peer) {
    siginfo_t info;
    kill(peer.pid, SIGKILL);
    while (waitid(P_PID, (id_t)peer.pid, &info, WEXITED | WNOWAIT) < 0)
        if (errno != EINTR)
            give_up("waitid");
}

void peer_send(int fd, const void *message, size_t size) {
    if (TEMP_FAILURE_RETRY(send(fd, message, size, MSG_NOSIGNAL)) != (ssize_t)size)
        _exit(PEER_LOST);
}

void peer_receive(int fd, void *message, size_t size) {
    if (TEMP_FAILURE_RETRY(recv(fd, message, size, 0)) != (ssize_t)size)
        _exit(PEER_LOST);
}

static int pass_descriptor(int fd, int passed, bool sends) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof passed)];
    } control = {.bytes = {0}};
    char byte = 0;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    control.header.cmsg_len = CMSG_LEN(sizeof passed);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &passed, sizeof passed);
    if ((sends ? sendmsg(fd, &message, MSG_NOSIGNAL) : recvmsg(fd, &message, 0)) != 1)
        _exit(PEER_LOST);
    memcpy(&passed, CMSG_DATA(&control.header), sizeof passed);
    return passed;
}

void peer_send_descriptor(int fd, int passed) {
    pass_descriptor(fd, passed, true);
}

int peer_receive_descriptor(int fd) {
    return pass_descriptor(fd, -1, false);
}

void peer_signal(int fd) {
    peer_send(fd, "", 1);
}

void peer_await(int fd) {
    char byte;
    PEER_RECEIVE(fd, byte);
}

bool peer_become_user(uid_t user) {
    dlopen("libcuda.so.1", RTLD_NOW); /* the simulator's may be where only root can read it */
    if (setgroups(0, NULL) < 0 || setgid(user) < 0 || setuid(user) < 0)
        return false;
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* Changing user has cleared this. */
    return true;
}

bool peer_become_pid_one(void) {
    if (unshare(CLONE_NEWPID) < 0)
        return false;
    const pid_t child = fork();
    if (child < 0)
        give_up("fork");
    if (child > 0)
        _exit(peer_join((struct peer){child, -1}));
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* As in a container, /proc should know the new pids: the driver looks itself up there. */
    if (unshare(CLONE_NEWNS) == 0 && mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) == 0)
        mount("proc", "/proc", "proc", 0, NULL);
    return true;
}

void remove_folder(const char *path) {
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    rmdir(path);
}
