#include "client/src/heap/shape.h"

/* Blocks of up to half this size are leased in batches, and any of them may use such a segment. */
#define BATCH_BYTES (32 * MIB)

void shape_init(struct shape *shape, const struct options *options) {
    *shape = (struct shape){
        .round_mask = 255,
        .small_below = MIB,
        .split_ratio = options->split_ratio,
        .reach_factor = options->split_ratio * 9 / 8 / MILLION + 1,
        .reach_bytes = BATCH_BYTES * 9 / 8,
        .same_stream = true,
    };
}

struct lease_sizes shape_lease_sizes(const struct shape *shape, uint64_t size) {
    const uint64_t least = align_up(size, SEGMENT_UNIT);
    if (size < shape->small_below || size > BATCH_BYTES / 2)
        return (struct lease_sizes){least, least};
    return (struct lease_sizes){align_up(BATCH_BYTES / size * size, SEGMENT_UNIT), least};
}

/* One live block pins its whole segment, and only an idle one can go to another process. */
uint64_t shape_min_request(const struct shape *shape, uint64_t segment_size) {
    if (segment_size <= shape->reach_bytes)
        return shape->small_below;
    return (uint64_t)((double)segment_size * 8 / 9 * MILLION / (double)shape->split_ratio);
}
