/* In place of YAKL's Gator: labelled arrays in a few large segments, from the program's own
 * functions. To share memory through the daemon, open "cuda:0" with the same options instead.
 * See docs/migrating.md. */
#include <cuda_runtime_api.h>
#include <gpucache.hpp>

#include "expect.h"

constexpr std::size_t MiB = std::size_t{1} << 20;

/* The functions and texts that went to Gator::init(). They may run on any thread, so each chooses
 * its device. */
static gpucache_source device_source() {
    gpucache_source source{};
    source.name = "model state";
    source.memory = "cuda:0";
    source.allocate = [](std::size_t bytes, void *) -> void * {
        void *segment = nullptr;
        const bool is_done = !cudaSetDevice(0) && !cudaMalloc(&segment, bytes);
        return is_done ? segment : nullptr;
    };
    source.free = [](void *segment, std::size_t, void *) {
        EXPECT(!cudaSetDevice(0) && !cudaFree(segment));
    };
    source.zero = [](void *segment, std::size_t bytes, void *) {
        EXPECT(!cudaSetDevice(0) && !cudaMemset(segment, 0, bytes));
        EXPECT(!cudaStreamSynchronize(nullptr));
    };
    source.out_of_memory_advice = "Use more nodes or a coarser grid.";
    source.too_large_advice = "Check the array's dimensions.";
    return source;
}

int main() try {
    /* GATOR_INITIAL_MB=16 GATOR_GROW_MB=8. With max_alloc, a huge request is refused as in YAKL. */
    const gpucache::pool pool(device_source(), "policy=linear,initial_size=16MiB,grow_size=8MiB,"
                                               "max_alloc=16MiB,stats_at_close=on");
    EXPECT(pool.stats().leased == 16 * MiB); /* was get_pool_capacity() */

    gpucache::buffer<char> density(pool, 6 * MiB, {}, "density");
    const gpucache::buffer<char> pressure(pool, 6 * MiB, {}, "pressure");
    gpucache::buffer<char> halo(pool, 6 * MiB, {}, "halo");
    const gpucache_stats grown = pool.stats();
    EXPECT(grown.segments == 2 && grown.leased == 24 * MiB && grown.efficiency == 0.75);

    char byte = 1;
    EXPECT(cudaMemcpy(&byte, density.data(), 1, cudaMemcpyDeviceToHost) == cudaSuccess);
    EXPECT(byte == 0);

    /* Was free_with_event_dependencies(): another stream is still writing the halo. */
    cudaStream_t exchange = nullptr;
    cudaEvent_t written = nullptr;
    EXPECT(cudaStreamCreateWithFlags(&exchange, cudaStreamNonBlocking) == cudaSuccess);
    EXPECT(cudaEventCreateWithFlags(&written, cudaEventDisableTiming) == cudaSuccess);
    EXPECT(cudaMemsetAsync(halo.data(), 1, halo.size(), exchange) == cudaSuccess);
    EXPECT(cudaEventRecord(written, exchange) == cudaSuccess);
    pool.free_after(halo.release(), {}, {written});
    EXPECT(cudaEventDestroy(written) == cudaSuccess);
    EXPECT(cudaStreamDestroy(exchange) == cudaSuccess);

    density.reset();
    pool.print_blocks(stdout); /* was printAllocsLeft() */
    const std::vector<gpucache::live_block> left = pool.blocks();
    EXPECT(left.size() == 1 && left[0].label == "pressure");
    EXPECT(pool.stats().peak_live == 18 * MiB); /* was get_high_water_mark() */

    std::string refusal;
    try {
        const gpucache::buffer<double> tracers(pool, 100 * MiB, {}, "tracers");
    } catch (const gpucache::error &error) {
        refusal = error.what();
    }
    std::printf("Refused: %s\n", refusal.c_str());
    EXPECT(refusal.find("Check the array's dimensions.") != std::string::npos);
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
