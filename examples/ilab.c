/* In place of iLab's CudaAlloc: images of a few sizes that recur in every frame, with statistics in
 * units of one image. See docs/migrating.md. */
#include <cuda_runtime_api.h>
#include <gpucache.h>

#include "expect.h"

enum { FIELD_BYTES = 1024 * 768 * sizeof(float), LEVELS = 3, FRAMES = 4 };

static struct gpucache_stats stats_of(gpucache_pool *pool) {
    struct gpucache_stats stats = {.size = sizeof stats};
    EXPECT(gpucache_pool_stats(pool, &stats) == 0);
    return stats;
}

/* Builds an image pyramid on the default stream, prints what is in use, and frees it. */
static void process_frame(gpucache_pool *pool, int frame) {
    void *pyramid[LEVELS];
    for (int level = 0; level < LEVELS; level++) {
        const size_t bytes = (size_t)FIELD_BYTES >> (2 * level);
        EXPECT(gpucache_pool_alloc(pool, &pyramid[level], bytes, NULL) == 0);
        EXPECT(cudaMemsetAsync(pyramid[level], frame, bytes, NULL) == cudaSuccess);
    }

    /* Was cuda_invt_allocation_show_stats(1, prefix, FIELD_BYTES). */
    char prefix[32];
    snprintf(prefix, sizeof prefix, "frame %d: ", frame);
    const struct gpucache_print how = {.size = sizeof how,
                                       .prefix = prefix,
                                       .verbosity = 2,
                                       .unit_bytes = FIELD_BYTES,
                                       .unit_name = "fields"};
    EXPECT(gpucache_pool_print_stats(pool, stdout, &how) == 0);

    for (int level = 0; level < LEVELS; level++)
        EXPECT(gpucache_pool_free(pool, pyramid[level], NULL) == 0);
}

int main(void) {
    gpucache_pool *pool;
    EXPECT(gpucache_pool_open(&pool, "cuda:0", "policy=exact,idle_ms=never") == 0);

    /* Only the first frame needs new memory. */
    process_frame(pool, 0);
    const uint64_t leases = stats_of(pool).leases;
    for (int frame = 1; frame < FRAMES; frame++)
        process_frame(pool, frame);
    EXPECT(stats_of(pool).leases == leases);
    EXPECT(stats_of(pool).idle >= FIELD_BYTES);

    /* Was cuda_invt_allocation_allow_caching(false) and cuda_invt_allocation_debug_print(true). */
    EXPECT(gpucache_pool_set(pool, "caching=off,debug=on") == 0);
    EXPECT(stats_of(pool).leased == 0);
    process_frame(pool, FRAMES);
    EXPECT(stats_of(pool).leases > leases);
    EXPECT(stats_of(pool).leased == 0);

    EXPECT(gpucache_pool_close(pool) == 0);
    return 0;
}
