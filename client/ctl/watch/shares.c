#include "client/ctl/watch/shares.h"

#include "common/bytes.h"

struct shares shares_of(const Wire__MemoryStats *memory) {
    /* Live blocks may be in segments from an earlier daemon. */
    const uint64_t held = memory->leased + memory->orphaned, live = min_u64(memory->live, held),
                   ours = memory->reserved + memory->orphaned,
                   outside = min_u64(memory->unusable, excess(memory->capacity, ours)),
                   untaken = excess(memory->capacity, ours + outside),
                   withheld = min_u64(memory->withheld, untaken);
    return (struct shares){.live = live,
                           .unused = held - live,
                           .outside = outside,
                           .taken = ours + outside,
                           .withheld = withheld,
                           .free = untaken - withheld};
}
