/* A namespace is known by the inode number of its file. Linux gives a dead one's number to the next
 * that is made, so the file stays open for as long as anything in the books has that number. */
#include "daemon/proc/namespaces.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/macros.h"
#include "common/map.h"
#include "common/procfs.h"

enum { PROC_PATH_BYTES = 48 };

/* From here on are the numbers of those that cannot be told apart. No inode has one. */
#define NAMESPACE_UNKNOWN_FIRST ((uint64_t)1 << 63)

struct open_namespace {
    struct namespace_pin pin;
    struct map_entry inode;
    int descriptor;
};

static struct map open_namespaces;

static void close_namespace(struct namespace_pin *pin) {
    struct open_namespace *open = CONTAINER_OF(pin, struct open_namespace, pin);
    map_remove(&open_namespaces, &open->inode);
    if (open_namespaces.count == 0)
        map_clear(&open_namespaces);
    close(open->descriptor);
    free(open);
}

/* Owns `descriptor`. */
static int pin_namespace(struct identity *identity, uint64_t inode, int descriptor) {
    struct open_namespace *open = MAP_FIND(&open_namespaces, inode, struct open_namespace, inode);
    if (!open && (open = malloc(sizeof *open))) {
        *open = (struct open_namespace){.pin.release = close_namespace, .descriptor = descriptor};
        map_insert(&open_namespaces, &open->inode, inode);
    } else {
        close(descriptor);
    }
    if (!open)
        return -ENOMEM;
    open->pin.references++;
    identity->pin = &open->pin;
    identity->pid_namespace = inode;
    return 0;
}

static char *read_pidfd(int pidfd, const char *prefix) {
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", pidfd);
    return procfs_find(path, prefix);
}

/* How many namespaces know the process, from that of /proc inwards; 0 if the kernel does not say,
 * or -ENOMEM. It takes the line of its pids. */
static int depth_of(char *pids) {
    if (!pids)
        return procfs_shortage();
    int depth = strtol(pids, NULL, 10) > 0;
    for (const char *c = pids; depth && *c; c++)
        depth += *c == '\t';
    free(pids);
    return depth;
}

static int own_depth(void) {
    return depth_of(procfs_find("/proc/self/status", "NSpid:\t"));
}

pid_t namespace_proc_pid(pid_t pid, int pidfd) {
    const int depth = pid ? own_depth() : 0;
    if (depth <= 1)
        return depth < 0 ? depth : pid;
    char *text = read_pidfd(pidfd, "Pid:\t");
    const long found = text ? strtol(text, NULL, 10) : 0;
    const int r = text ? 0 : procfs_shortage();
    free(text);
    return found > 0 ? (pid_t)found : r;
}

/* A process that has a pid here is in our namespace or in one inside it. All may see how deep it
 * is, and through a pidfd even where /proc hides other users. Returns 1, 0 or -ENOMEM. */
static int is_as_deep_as_we(pid_t proc_pid, int pidfd) {
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d/status", proc_pid);
    int theirs = depth_of(read_pidfd(pidfd, "NSpid:\t"));
    if (theirs == 0)
        theirs = depth_of(procfs_find(path, "NSpid:\t"));
    if (theirs <= 0)
        return theirs;
    const int ours = own_depth();
    return ours < 0 ? ours : theirs == ours;
}

/* Only those who may trace a process can open its namespace. One that cannot be told apart is a
 * trust domain by itself. */
int namespace_find(struct identity *identity, pid_t proc_pid, int pidfd) {
    static uint64_t unknown = NAMESPACE_UNKNOWN_FIRST;
    identity->pid_namespace = unknown++;
    if (!proc_pid)
        return 0;
    char path[PROC_PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%d/ns/pid", proc_pid);
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    struct stat ours, theirs;
    const bool is_seen =
        descriptor >= 0 && fstat(descriptor, &theirs) == 0 && stat("/proc/self/ns/pid", &ours) == 0;
    if (is_seen && theirs.st_ino != ours.st_ino)
        return pin_namespace(identity, theirs.st_ino, descriptor);
    if (descriptor >= 0)
        close(descriptor);
    const int is_ours = is_seen ? 1 : is_as_deep_as_we(proc_pid, pidfd);
    if (is_ours > 0)
        identity->pid_namespace = NAMESPACE_OURS;
    return is_ours < 0 ? is_ours : 0;
}
