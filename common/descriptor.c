#include "common/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

enum { STANDARD_COUNT = 3, HAS_TURN = 1 << STANDARD_COUNT };

/* Or one thread would clear what another counts on. It is the pid, so that a fork frees it. */
static _Atomic pid_t turn;

int descriptor_lift(int descriptor) {
    if (descriptor < 0 || descriptor >= STANDARD_COUNT)
        return descriptor;
    const int lifted = fcntl(descriptor, F_DUPFD_CLOEXEC, STANDARD_COUNT);
    const int cause = errno;
    close(descriptor);
    errno = cause;
    return lifted;
}

unsigned descriptors_fill_standard(void) {
    struct pollfd standard[STANDARD_COUNT] = {{.fd = 0}, {.fd = 1}, {.fd = 2}};
    if (poll(standard, STANDARD_COUNT, 0) <= 0 ||
        !((standard[0].revents | standard[1].revents | standard[2].revents) & POLLNVAL))
        return 0; /* a filler reads as closed too */
    while (atomic_exchange(&turn, getpid()) == getpid())
        sched_yield();
    unsigned filled = HAS_TURN;
    int filler;
    while ((filler = open("/", O_PATH | O_CLOEXEC)) >= 0 && filler < STANDARD_COUNT)
        filled |= 1U << filler;
    if (filler >= 0)
        close(filler);
    return filled;
}

void descriptors_clear_standard(unsigned filled) {
    const int cause = errno;
    /* The program may have put a file of its own there meanwhile. */
    for (int i = 0; i < STANDARD_COUNT; i++)
        if (filled >> i & 1 && fcntl(i, F_GETFL) & O_PATH)
            close(i);
    if (filled)
        turn = 0;
    errno = cause;
}
