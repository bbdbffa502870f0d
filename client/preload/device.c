/* The runtime's calls on a whole device. */
#include "client/preload/blocks.h"

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    ENTER(real, serves);
    /* For its errors and its context, and as the answer if gpucache has none. */
    const cudaError_t status = real->cudaMemGetInfo(free, total);
    size_t available, capacity;
    if (serves && status == cudaSuccess &&
        real->gpucache_memory_available("cuda", &available, &capacity) == 0) {
        if (free)
            *free = available;
        if (total)
            *total = capacity;
    }
    return status;
}

/* A real reset could race with the library's threads, and leave its blocks in our table. */
cudaError_t cudaDeviceReset(void) {
    ENTER(real, serves);
    int device;
    if (!serves || real->cudaGetDevice(&device) != cudaSuccess || !blocks_use_device(device))
        return real->cudaDeviceReset();
    const cudaError_t status = real->cudaDeviceSynchronize();
    blocks_free_device(real, device);
    gpucache_pool *pool;
    if (real->gpucache_default_pool(&pool) == 0)
        real->gpucache_pool_trim(pool);
    return status;
}
