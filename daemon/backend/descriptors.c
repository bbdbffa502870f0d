/* Linux gives out the lowest free number. So nothing is counted: each use may have the numbers
 * below a ceiling, and those above stay free for the next, whatever CUDA and libuv have open. */
#include "daemon/backend/descriptors.h"

#include <limits.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/bytes.h"

static atomic_bool were_short;

unsigned descriptors_limit(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return (unsigned)min_u64(limit.rlim_cur, INT_MAX);
}

unsigned descriptors_raise_limit(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return descriptors_limit();
}

static uint64_t ceiling(unsigned limit, enum descriptor_use use) {
    static const struct {
        unsigned share, least; /* what stays free: 1/share of the limit, and at least so many */
    } spare[] = {[FOR_CACHE] = {4, 48},
                 [FOR_MEMORY] = {8, 40},
                 [FOR_CLIENT] = {32, 24},
                 [FOR_OPERATOR] = {64, 16},
                 [FOR_ADMIN] = {128, 8}};
    return excess(limit, max_u64(limit / spare[use].share, spare[use].least));
}

bool descriptors_are_left(enum descriptor_use use) {
    const unsigned limit = descriptors_limit();
    const int lowest = eventfd(0, EFD_CLOEXEC);
    if (lowest >= 0)
        close(lowest);
    const unsigned taken = lowest < 0 ? limit : (unsigned)lowest;
    if (taken >= ceiling(limit, FOR_CACHE))
        were_short = true;
    return taken < ceiling(limit, use);
}

bool descriptors_are_short(void) {
    return were_short && atomic_exchange(&were_short, false) && !descriptors_are_left(FOR_CACHE);
}
