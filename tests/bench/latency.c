/* Operations that are slow enough to time one by one. */
#include <stdlib.h>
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

void crowd_gather(size_t count) {
    crowd = zeroed(count, sizeof *crowd);
    for (crowd_size = 0; crowd_size < count; crowd_size++) {
        int socket;
        void *block;
        if (fork_with_socket(&socket)) {
            if (allocator->open)
                check(allocator->open());
            check(allocator->allocate(&block, 1, NULL));
            _exit(!say(socket) || hear(socket));
        }
        if (!hear(socket))
            fail("an idle client could not start");
        crowd[crowd_size] = socket;
    }
}

void crowd_disperse(void) {
    for (size_t i = 0; i < crowd_size; i++)
        shutdown(crowd[i], SHUT_RDWR);
    while (crowd_size > 0 && wait(NULL) > 0)
        crowd_size--;
}
