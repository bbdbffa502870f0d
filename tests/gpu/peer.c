#include "tests/gpu/peer.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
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

void peer_signal(int fd) {
    peer_send(fd, "", 1);
}

void peer_await(int fd) {
    char byte;
    PEER_RECEIVE(fd, byte);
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
