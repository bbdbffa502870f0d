/* Operations that are slow enough to time one by one. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/bench/worker.h"

enum { MESSAGE_BYTES = 32 };

static int by_value(const void *left, const void *right) {
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static uint64_t take_median(uint64_t *times, size_t count) {
    qsort(times, count, sizeof *times, by_value);
    const uint64_t median = times[count / 2];
    free(times);
    return median;
}

/* Returns true in the child. Each process gets its own end of a new socket. */
static bool fork_with_socket(int *socket) {
    int ends[2];
    const pid_t pid = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 ? fork() : -1;
    if (pid < 0)
        fail("cannot fork; raise ulimit -n and ulimit -u");
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[pid != 0]);
    *socket = ends[pid == 0];
    return pid == 0;
}

static bool say(int socket) {
    const char message[MESSAGE_BYTES] = {0};
    return write(socket, message, sizeof message) == sizeof message;
}

static bool hear(int socket) {
    char message[MESSAGE_BYTES];
    return read(socket, message, sizeof message) == sizeof message;
}

uint64_t time_round_trip(size_t count) {
    static int socket = -1;
    if (socket < 0 && fork_with_socket(&socket)) {
        while (hear(socket) && say(socket))
            continue;
        _exit(0);
    }
    uint64_t *times = zeroed(count, sizeof *times);
    for (size_t i = 0; i < count; i++) {
        const uint64_t start_ns = clock_ns();
        if (!say(socket) || !hear(socket))
            fail("the echoing process is gone");
        times[i] = clock_ns() - start_ns;
    }
    return take_median(times, count);
}

uint64_t time_allocation(size_t count, size_t size, bool trims) {
    uint64_t *times = zeroed(count, sizeof *times);
    for (size_t i = 0; i < count; i++) {
        void *block;
        const uint64_t start_ns = clock_ns();
        check(allocator->allocate(&block, size, NULL));
        times[i] = clock_ns() - start_ns;
        check(allocator->free(block, NULL, size));
        if (trims && allocator->trim)
            check(allocator->trim());
    }
    return take_median(times, count);
}

static int *crowd;
static size_t crowd_size;

static int take_block(size_t size) {
    void *block;
    return allocator->allocate(&block, size, NULL);
}

/* Each holds a block. If it is told to go on, it asks for more and exits with the error's number.
 */
static void gather(size_t count, size_t size, size_t idle_size, size_t more) {
    crowd = zeroed(count, sizeof *crowd);
    for (crowd_size = 0; crowd_size < count; crowd_size++) {
        int socket;
        if (fork_with_socket(&socket)) {
            if (allocator->open)
                check(allocator->open());
            check(take_block(size));
            if (idle_size)
                time_allocation(1, idle_size, false);
            _exit(say(socket) && hear(socket) ? -take_block(more) : 0);
        }
        if (!hear(socket))
            fail("an idle client could not start");
        crowd[crowd_size] = socket;
    }
}

void crowd_gather(size_t count, size_t idle_size) {
    gather(count, 1, idle_size, 0);
}

void crowd_queue(size_t count, size_t size) {
    for (size_t i = 0; i < count; i++) {
        int socket;
        if (fork_with_socket(&socket)) {
            check(allocator->open());
            _exit(say(socket) ? -take_block(size) : 1);
        }
        if (!hear(socket))
            fail("a waiting client could not start");
        close(socket);
    }
}

uint64_t time_deadlock(size_t count, size_t size, size_t more, size_t *refused) {
    gather(count, size, 0, more);
    const uint64_t start_ns = clock_ns();
    for (size_t i = 0; i < count; i++)
        say(crowd[i]);
    *refused = 0;
    for (int status; crowd_size > 0 && wait(&status) > 0; crowd_size--) {
        if (status != 0 && WEXITSTATUS(status) != EDEADLK)
            fail("a rank ended with status %d", status);
        *refused += status != 0;
    }
    return clock_ns() - start_ns;
}

void crowd_disperse(void) {
    for (size_t i = 0; i < crowd_size; i++)
        shutdown(crowd[i], SHUT_RDWR);
    while (crowd_size > 0 && wait(NULL) > 0)
        crowd_size--;
}
