/* A first program: gpucache_malloc() and gpucache_free() in place of cudaMalloc() and cudaFree().
 *
 *   cc first.c $(pkg-config --cflags --libs gpucache) \
 *       -I/usr/local/cuda/include -L/usr/local/cuda/lib64 -lcudart
 */
#include <cuda_runtime_api.h>
#include <gpucache.h>

#include "expect.h"

int main(void) {
    const size_t size = 1 << 20;
    cudaStream_t stream;
    EXPECT(cudaStreamCreate(&stream) == cudaSuccess);

    void *first;
    EXPECT(gpucache_malloc(&first, size, stream) == 0);
    EXPECT(cudaMemsetAsync(first, 1, size, stream) == cudaSuccess);
    /* No need to wait for the memset: only later work on this stream can get the block early. */
    EXPECT(gpucache_free(first, stream) == 0);

    void *second;
    EXPECT(gpucache_malloc(&second, size, stream) == 0);
    EXPECT(second == first);
    unsigned char byte = 0;
    EXPECT(cudaMemsetAsync(second, 2, size, stream) == cudaSuccess);
    EXPECT(cudaMemcpyAsync(&byte, second, 1, cudaMemcpyDeviceToHost, stream) == cudaSuccess);
    EXPECT(gpucache_free(second, stream) == 0);

    EXPECT(cudaStreamSynchronize(stream) == cudaSuccess);
    EXPECT(byte == 2);
    EXPECT(cudaStreamDestroy(stream) == cudaSuccess);
    puts("The second allocation reused the first one's block.");
    return 0;
}
