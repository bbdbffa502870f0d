/* A model's weights, loaded once for every process that needs them. See docs/buffers.md.
 *
 * Run it twice: the second run finds them on the GPU. `gpucachectl rm weights` frees them. */
#include <cuda_runtime_api.h>
#include <gpucache.hpp>
#include <numeric>

#include "expect.h"

constexpr std::size_t weight_count = 1 << 20;

static int loads;

/* Stands for reading a large file. */
static std::vector<int> read_weights() {
    std::vector<int> weights(weight_count);
    std::iota(weights.begin(), weights.end(), 0);
    loads++;
    return weights;
}

/* Of all the processes that call this, one loads and the others wait for it. */
static gpucache::named_buffer shared_weights() {
    auto buffer = gpucache::named_buffer::acquire("cuda:0", "weights", "ttl_ms=10min");
    if (!buffer.is_published()) {
        const std::vector<int> weights = read_weights();
        buffer.allocate(weights.size() * sizeof(int));
        EXPECT(cudaMemcpy(buffer.data(), weights.data(), buffer.size(), cudaMemcpyHostToDevice) ==
               cudaSuccess);
        buffer.publish("int32");
    }
    return buffer;
}

static void serve() {
    const gpucache::named_buffer weights = shared_weights();
    int last = 0;
    EXPECT(cudaMemcpy(&last, static_cast<const int *>(weights.data()) + weight_count - 1,
                      sizeof last, cudaMemcpyDeviceToHost) == cudaSuccess);
    EXPECT(last == weight_count - 1);
    std::printf("Using %zu bytes of %s.\n", weights.size(), weights.describe().metadata);
}

int main() try {
    serve();
    serve();
    EXPECT(loads <= 1);
    std::puts(loads ? "This run loaded the weights, once." : "The weights were there already.");
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
