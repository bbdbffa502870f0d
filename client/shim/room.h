/* A GPU's sizes, as a program under a limit should see them. */
#pragma once

#include "client/src/api/shim.h"
#include "common/bytes.h"

struct sizes {
    uint64_t total, unused;
};

/* From the driver's own. A capacity is the GPU's size rounded down, which limits nothing. */
static inline struct sizes sizes_within(struct sizes real, const struct shim_room *room) {
    const uint64_t total = room->total + SEGMENT_UNIT > real.total ? real.total : room->total;
    const uint64_t on_device = excess(real.unused + room->reclaimable, room->withheld);
    return (struct sizes){total, min_u64(min_u64(room->available, on_device), total)};
}
