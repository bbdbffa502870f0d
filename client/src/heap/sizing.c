#include "client/src/heap/sizing.h"

#include <errno.h>
#include <inttypes.h>

/* Blocks of up to half this size are leased in batches, and any of them may use such a segment. */
#define BATCH_BYTES (32 * MIB)

/* Smaller pages fit better, and cost more calls. The daemon counts only so many for one client. */
#define USUAL_PAGE_MAX (8 * MIB)
enum { PAGES_UNDER_POOL = 512, PAGES_UNDER_PAGED = 2048, PAGES_MAX = 32768 };
/* A page that sleeps must take far longer to copy than to map. */
#define SWAP_PAGE_MAX (64 * MIB)
enum { PAGES_UNDER_SWAP = 64 };

enum { BATCH_BLOCKS = 4, BATCH_PARTS_OF_HELD = 8, BATCH_PARTS_OF_ROOM = 256 };
enum { LARGE_PAGE_SPARE_PARTS = 64 };

/* Stops just above BYTES_MAX. */
static uint64_t power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent > 0 && result <= BYTES_MAX; exponent--)
        result *= base;
    return result;
}

int sizing_check(const struct options *options, struct error *error) {
    if (options->alignment & (options->alignment - 1))
        return error_set(error, -EINVAL, "alignment cannot be %" PRIu64 "; use a power of two",
                         options->alignment);
    if (options->page_size != OPTION_AUTO && options->page_size & (options->page_size - 1))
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

uint64_t sizing_page_size(const struct options *options, uint64_t capacity) {
    const bool is_auto = options->page_size == OPTION_AUTO;
    const uint64_t count = options->swap                     ? PAGES_UNDER_SWAP
                           : options->policy == POLICY_PAGED ? PAGES_UNDER_PAGED
                                                             : PAGES_UNDER_POOL;
    uint64_t size = is_auto ? SEGMENT_UNIT : options->page_size;
    while (is_auto && size < (options->swap ? SWAP_PAGE_MAX : USUAL_PAGE_MAX) &&
           capacity / size > count)
        size *= 2;
    while (capacity / size > PAGES_MAX)
        size *= 2;
    return size;
}

static void make_bins(struct sizing *sizing, const struct options *options) {
    for (uint64_t bin = options->min_bin;
         bin <= options->max_bin && power(options->bin_growth, bin) <= BYTES_MAX; bin++)
        sizing->bins[sizing->bin_count++] = power(options->bin_growth, bin);
    const uint64_t last = sizing->bins[sizing->bin_count - 1];
    if (options->above_max_bin == ABOVE_MAX_BIN_UNCACHED)
        sizing->cached_max = align_up(last, CUDA_ALIGNMENT);
    else
        sizing->size_max = min_u64(sizing->size_max, last);
}

void sizing_init(struct sizing *sizing, const struct options *options) {
    *sizing = (struct sizing){
        .small_below = MIB,
        .reach_factor = 1,
        .same_stream = options->reuse_same_stream != 0,
        .splitting = SPLIT_NEVER,
        .block_size = CUDA_ALIGNMENT,
        .alignment = CUDA_ALIGNMENT,
        .size_max = options->max_alloc ? options->max_alloc : BYTES_MAX,
        .cached_max = UINT64_MAX,
        .segment_unit = SEGMENT_UNIT,
    };
    switch ((enum policy)options->policy) {
    case POLICY_POOL:
    case POLICY_PAGED:
        sizing->page_size = sizing_page_size(options, 0);
        sizing->splitting = SPLIT_BY_RATIO;
        sizing->reach_factor = (double)options->split_ratio * 9 / 8 / MILLION;
        sizing->reach_bytes = BATCH_BYTES * 9 / 8;
        break;
    case POLICY_BINS:
        make_bins(sizing, options);
        break;
    case POLICY_EXACT:
        break;
    case POLICY_LINEAR:
        sizing->splitting = SPLIT_FREELY;
        sizing->small_below = 0;
        sizing->reach_bytes = BYTES_MAX;
        sizing->block_size = options->block_size;
        sizing->alignment = min_u64(options->block_size & -options->block_size, CUDA_ALIGNMENT);
        sizing->grow_size = options->grow_size;
        break;
    case POLICY_DIRECT:
        sizing->small_below = 0;
        sizing->block_size = 1;
        break;
    }
    sizing->round_mask = sizing->block_size - 1;
    sizing->rounding_is_plain =
        sizing->bin_count == 0 && !(sizing->block_size & sizing->round_mask);
}

uint64_t sizing_round(const struct sizing *sizing, uint64_t size) {
    if (sizing->rounding_is_plain)
        return round_by_mask(size, sizing->round_mask);
    unsigned bin = 0;
    while (bin < sizing->bin_count && sizing->bins[bin] < size)
        bin++;
    if (sizing->bin_count > 0)
        return round_by_mask(bin < sizing->bin_count ? sizing->bins[bin] : size,
                             sizing->round_mask);
    return (size + sizing->block_size - 1) / sizing->block_size * sizing->block_size;
}

/* A batch is what its first block pins. So it grows with the arena, and beyond BATCH_BYTES only in
 * a memory where that does not matter. */
static uint64_t batch_bytes(const struct sizing *sizing, uint64_t size, struct growth growth) {
    if (sizing->splitting != SPLIT_BY_RATIO)
        return 0;
    const uint64_t large =
        min_u64(growth.held / BATCH_PARTS_OF_HELD, growth.room / BATCH_PARTS_OF_ROOM);
    return max_u64(min_u64(growth.held, BATCH_BYTES), min_u64(large, BATCH_BLOCKS * size));
}

struct lease_sizes sizing_lease_sizes(const struct sizing *sizing, uint64_t size,
                                      struct growth growth) {
    if (size < sizing->small_below)
        return (struct lease_sizes){SEGMENT_UNIT, SEGMENT_UNIT};
    const uint64_t least = align_up(size + sizing->segment_padding, sizing->segment_unit);
    const uint64_t batch = batch_bytes(sizing, size, growth) / size * size;
    const uint64_t preferred = batch ? batch + sizing->segment_padding : sizing->grow_size;
    return (struct lease_sizes){max_u64(least, align_up(preferred, sizing->segment_unit)), least};
}

/* One live block pins its whole segment, and only an idle one can go to another process. */
uint64_t sizing_min_request(const struct sizing *sizing, uint64_t segment_size) {
    return segment_size <= sizing->reach_bytes
               ? sizing->small_below
               : (uint64_t)((double)segment_size / sizing->reach_factor);
}

uint64_t sizing_min_request_of_page(uint64_t page_size) {
    return page_size - page_size / LARGE_PAGE_SPARE_PARTS;
}

/* A batch is split as if it had the size of one of its blocks. The one more covers its rounding. */
static uint64_t batch_factor(const struct sizing *sizing) {
    return sizing->splitting == SPLIT_BY_RATIO ? BATCH_BLOCKS + 1 : 1;
}

/* The two bytes cover what the division above rounds off. */
uint64_t sizing_reach(const struct sizing *sizing, uint64_t size) {
    const double reach = (double)((size + 2) * batch_factor(sizing)) * sizing->reach_factor;
    return reach < (double)BYTES_MAX ? max_u64((uint64_t)reach, sizing->reach_bytes) : BYTES_MAX;
}

struct size_span sizing_neighbours(const struct sizing *sizing, uint64_t size) {
    if (size < sizing->small_below)
        return (struct size_span){0, sizing->small_below - 1};
    return (struct size_span){sizing_min_request(sizing, size / batch_factor(sizing)),
                              sizing_reach(sizing, size)};
}
