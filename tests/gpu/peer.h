/* Child processes for experiments that need several CUDA processes. A forked child cannot use
 * CUDA once its parent has, so start every peer before the first CUDA call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct peer {
    pid_t pid;
    int fd; /* a socket that keeps message boundaries */
};

/* Runs `body` in a child, which gets the other end of the socket and exits with 0 on return.
 * The child is killed if its parent dies. */
struct peer peer_start(void (*body)(int fd));
/* Waits for the child. Returns its exit status, or 128 plus the signal that ended it. */
int peer_join(struct peer peer);
/* Kills the child and waits until it is dead, but leaves the zombie for peer_join(). */
void peer_kill(struct peer peer);

/* These exit with PEER_LOST if the other side is gone. */
enum { PEER_LOST = 70 };
void peer_send(int fd, const void *message, size_t size);
void peer_receive(int fd, void *message, size_t size);
#define PEER_SEND(fd, object) peer_send(fd, &(object), sizeof(object))
#define PEER_RECEIVE(fd, object) peer_receive(fd, &(object), sizeof(object))
void peer_send_descriptor(int fd, int passed);
int peer_receive_descriptor(int fd);
/* An empty-handed message, to take turns by. */
void peer_signal(int fd);
void peer_await(int fd);

/* Each needs root, and returns false if the system refuses. The second returns true in a child,
 * which has pid 1 in a new PID namespace, while the caller waits for it and exits as it does. */
bool peer_become_user(uid_t user);
bool peer_become_pid_one(void);

/* Removes a folder and the files in it. */
void remove_folder(const char *path);
