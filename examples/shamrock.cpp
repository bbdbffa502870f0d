/* In place of Shamrock's USM allocation layer: device, shared and host memory with alignments, a
 * size limit, counters for a profiler, and figures for each kind. See docs/migrating.md. */
#include <cuda_runtime_api.h>
#include <gpucache.hpp>

#include "expect.h"

constexpr std::size_t MiB = std::size_t{1} << 20;

/* Stands for a profiler's counter track. */
static void sample(const gpucache_usage *usage, void *track) {
    static_cast<std::vector<std::uint64_t> *>(track)->push_back(usage->requested);
}

static void exercise(const char *memory) {
    std::vector<std::uint64_t> track;
    track.reserve(16); /* so that the callback cannot throw */
    /* Leave out policy=direct to have freed memory reused. */
    const gpucache::pool pool(memory, "policy=direct,timing=on,max_alloc=64MiB");
    gpucache::check(gpucache_pool_set_callback(pool.get(), sample, &track));

    /* Was internal_alloc<kind>(size, scheduler, alignment). */
    void *positions = pool.allocate(8 * MiB, {}, 4096);
    void *masses = pool.allocate(2 * MiB);
    EXPECT(reinterpret_cast<std::uintptr_t>(positions) % 4096 == 0);
    EXPECT(cudaMemsetAsync(positions, 0, 8 * MiB, nullptr) == cudaSuccess);
    pool.free(positions);

    /* Was get_mem_perf_info() and reset_mem_info_max(). */
    const gpucache_stats stats = gpucache::memory_stats(memory);
    EXPECT(stats.requested == 2 * MiB && stats.peak_requested == 10 * MiB);
    EXPECT(stats.allocations == 2 && stats.frees == 1);
    EXPECT(stats.allocate_ns > 0 && stats.free_ns > 0);
    gpucache::check(gpucache_memory_reset_peaks(memory));
    EXPECT(gpucache::memory_stats(memory).peak_requested == 2 * MiB);

    pool.free(masses);
    EXPECT(pool.stats().leased == 0);
    EXPECT((track == std::vector<std::uint64_t>{8 * MiB, 10 * MiB, 2 * MiB, 0}));
    pool.print_stats(stdout);

    int refusal = 0;
    try {
        const gpucache::buffer<> too_large(pool, 65 * MiB);
    } catch (const gpucache::error &error) {
        std::printf("Refused: %s\n", error.what());
        refusal = error.code();
    }
    EXPECT(refusal == -E2BIG);
}

int main() try {
    exercise("cuda:0");    /* sham::device */
    exercise("managed:0"); /* sham::shared */
    exercise("pinned");    /* sham::host */
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
