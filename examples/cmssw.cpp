/* In place of CMSSW's CachingAllocator or cub's CachingDeviceAllocator: sizes in bins, blocks that
 * go back to the stream they came from, and a limit on what is kept. See docs/migrating.md. */
#include <cuda_runtime_api.h>
#include <gpucache.hpp>

#include "expect.h"

constexpr std::size_t KiB = 1024, MiB = 1024 * KiB;

/* One event's data: staged in pinned memory, copied to the device, and freed with no wait. */
static void process_event(gpucache::pool_ref device, gpucache::pool_ref pinned,
                          cudaStream_t stream) {
    gpucache::buffer<int> staged(pinned, 5000, stream);
    gpucache::buffer<int> hits(device, staged.size(), stream);
    for (std::size_t i = 0; i < staged.size(); i++)
        staged.data()[i] = static_cast<int>(i);
    EXPECT(cudaMemcpyAsync(hits.data(), staged.data(), hits.size_bytes(), cudaMemcpyHostToDevice,
                           stream) == cudaSuccess);

    const gpucache_stats status = device.stats(); /* was cacheStatus() */
    EXPECT(status.requested == 20000);
    EXPECT(status.live == 32 * KiB);
}

int main() try {
    /* cub's default bins: 512 B, 4 KiB, 32 KiB, 256 KiB and 2 MiB. For CMSSW's own, "policy=bins"
     * is enough. */
    const gpucache::pool device("cuda:0", "policy=bins,bin_growth=8,min_bin=3,max_bin=7,"
                                          "max_cached_bytes=6MiB,idle_ms=never");
    const gpucache::pool pinned("pinned", "policy=bins");
    device.print_settings(stdout);

    cudaStream_t stream = nullptr;
    EXPECT(cudaStreamCreate(&stream) == cudaSuccess);
    for (int event = 0; event < 100; event++)
        process_event(device, pinned, stream);
    EXPECT(device.stats().leases == 1);

    /* As in CMSSW, a request above the largest bin is an error. */
    int refusal = 0;
    try {
        const gpucache::buffer<> too_large(device, 2 * MiB + 1, stream);
    } catch (const gpucache::error &error) {
        std::printf("Refused: %s\n", error.what());
        refusal = error.code();
    }
    EXPECT(refusal == -E2BIG);

    /* Of a burst of 16 MiB, no more than the limit is kept. */
    void *burst[8];
    for (void *&block : burst)
        block = device.allocate(2 * MiB, stream);
    for (void *block : burst)
        device.free(block);
    EXPECT(device.stats().idle > 0 && device.stats().idle <= 6 * MiB);

    EXPECT(cudaStreamSynchronize(stream) == cudaSuccess);
    device.trim(); /* was freeAllCached() */
    EXPECT(device.stats().free == 0);
    EXPECT(cudaStreamDestroy(stream) == cudaSuccess);
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
