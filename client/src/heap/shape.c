#include "client/src/heap/shape.h"

#include <errno.h>
#include <inttypes.h>

#include "common/bytes.h"

/* Blocks of up to half this size are leased in batches, and any of them may use such a segment. */
#define BATCH_BYTES (32 * MIB)

enum { CUDA_ALIGNMENT = 256 };

/* Stops just above BYTES_MAX. */
static uint64_t power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent > 0 && result <= BYTES_MAX; exponent--)
        result *= base;
    return result;
}

int shape_check(const struct options *options, struct error *error) {
    if (options->alignment & (options->alignment - 1))
        return error_set(error, -EINVAL, "alignment cannot be %" PRIu64 "; use a power of two",
                         options->alignment);
    if (options->page_size & (options->page_size - 1))
        return error_set(error, -EINVAL, "page_size cannot be %s; use a power of two",
                         BYTES(options->page_size));
    if (options->policy == POLICY_PAGED && options->transport == TRANSPORT_IPC)
        return error_set(error, -EINVAL, "policy=paged cannot use transport=ipc; use auto or vmm");
    if (options->block_size % 16)
        return error_set(error, -EINVAL, "block_size cannot be %" PRIu64 "; use a multiple of 16",
                         options->block_size);
    if (options->policy != POLICY_BINS)
        return 0;
    if (options->min_bin > options->max_bin)
        return error_set(error, -EINVAL,
                         "min_bin (%" PRIu64 ") is above max_bin (%" PRIu64
                         "); lower the one or raise the other",
                         options->min_bin, options->max_bin);
    if (power(options->bin_growth, options->min_bin) > BYTES_MAX)
        return error_set(error, -EINVAL,
                         "the smallest bin, %" PRIu64 " to the power of %" PRIu64
                         ", is above %s; lower min_bin",
                         options->bin_growth, options->min_bin, BYTES(BYTES_MAX));
    return 0;
}

static void make_bins(struct shape *shape, const struct options *options) {
    for (uint64_t bin = options->min_bin;
         bin <= options->max_bin && power(options->bin_growth, bin) <= BYTES_MAX; bin++)
        shape->bins[shape->bin_count++] = power(options->bin_growth, bin);
    shape->size_max = min_u64(shape->size_max, shape->bins[shape->bin_count - 1]);
}

void shape_init(struct shape *shape, const struct options *options) {
    *shape = (struct shape){
        .small_below = MIB,
        .reach_factor = 1,
        .park_below = UINT64_MAX,
        .same_stream = options->reuse_same_stream != 0,
        .splitting = SPLIT_NEVER,
        .block_size = CUDA_ALIGNMENT,
        .alignment = CUDA_ALIGNMENT,
        .size_max = options->max_alloc ? options->max_alloc : BYTES_MAX,
        .segment_unit = SEGMENT_UNIT,
    };
    switch ((enum policy)options->policy) {
    case POLICY_POOL:
        shape->splitting = SPLIT_BY_RATIO;
        shape->reach_factor = (double)options->split_ratio * 9 / 8 / MILLION;
        shape->reach_bytes = BATCH_BYTES * 9 / 8;
        break;
    case POLICY_BINS:
        make_bins(shape, options);
        break;
    case POLICY_EXACT:
        break;
    case POLICY_LINEAR:
        shape->splitting = SPLIT_FREELY;
        shape->small_below = 0;
        shape->reach_bytes = BYTES_MAX;
        shape->block_size = options->block_size;
        shape->alignment = min_u64(options->block_size & -options->block_size, CUDA_ALIGNMENT);
        shape->grow_size = options->grow_size;
        break;
    case POLICY_PAGED:
        shape->splitting = SPLIT_BY_PAGE;
        shape->page_size = options->page_size;
        /* A block that is reused where it lies keeps scattered pages in use. */
        shape->park_below = shape->small_below;
        shape->reach_bytes = BYTES_MAX;
        break;
    case POLICY_DIRECT:
        shape->small_below = 0;
        shape->block_size = 1;
        break;
    }
    shape->round_mask = shape->block_size - 1;
    shape->rounding_is_plain = shape->bin_count == 0 && !(shape->block_size & shape->round_mask);
}

uint64_t shape_round(const struct shape *shape, uint64_t size) {
    if (shape->rounding_is_plain)
        return round_by_mask(size, shape->round_mask);
    unsigned bin = 0;
    while (bin < shape->bin_count && shape->bins[bin] < size)
        bin++;
    /* Only padding takes a block beyond the last bin. */
    if (shape->bin_count > 0)
        return round_by_mask(bin < shape->bin_count ? shape->bins[bin] : size, shape->round_mask);
    return (size + shape->block_size - 1) / shape->block_size * shape->block_size;
}

struct lease_sizes shape_lease_sizes(const struct shape *shape, uint64_t size) {
    if (size < shape->small_below)
        return (struct lease_sizes){SEGMENT_UNIT, SEGMENT_UNIT};
    const uint64_t least = align_up(size + shape->segment_padding, shape->segment_unit);
    const bool is_batched = shape->splitting == SPLIT_BY_RATIO && size <= BATCH_BYTES / 2;
    const uint64_t preferred =
        is_batched ? BATCH_BYTES / size * size + shape->segment_padding : shape->grow_size;
    return (struct lease_sizes){max_u64(least, align_up(preferred, shape->segment_unit)), least};
}

/* One live block pins its whole segment, and only an idle one can go to another process. */
uint64_t shape_min_request(const struct shape *shape, uint64_t segment_size) {
    return segment_size <= shape->reach_bytes
               ? shape->small_below
               : (uint64_t)((double)segment_size / shape->reach_factor);
}

/* The two bytes cover what the division above rounds off. */
uint64_t shape_reach(const struct shape *shape, uint64_t size) {
    const double reach = (double)(size + 2) * shape->reach_factor;
    return reach < (double)BYTES_MAX ? max_u64((uint64_t)reach, shape->reach_bytes) : BYTES_MAX;
}

struct size_span shape_neighbours(const struct shape *shape, uint64_t size) {
    if (size < shape->small_below)
        return (struct size_span){0, shape->small_below - 1};
    return (struct size_span){shape_min_request(shape, size), shape_reach(shape, size)};
}
