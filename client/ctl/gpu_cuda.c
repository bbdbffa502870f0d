#include "client/ctl/gpu.h"

#include <cuda_runtime_api.h>
#include <errno.h>

#include "common/driver.h"

static int check(cudaError_t status, const char *call, struct error *error) {
    if (status == cudaSuccess)
        return 0;
    return error_set(error, status == cudaErrorMemoryAllocation ? -ENOMEM : -EIO, "%s failed: %s",
                     call, cudaGetErrorString(status));
}

bool gpu_is_present(void) {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

int gpu_select(int device, struct error *error) {
    return check(cudaSetDevice(device), "cudaSetDevice", error);
}

int gpu_uuid(int device, uint8_t uuid[16], struct error *error) {
    struct cudaDeviceProp properties;
    const int r =
        check(cudaGetDeviceProperties(&properties, device), "cudaGetDeviceProperties", error);
    if (r == 0)
        driver_device_uuid(device, &properties, uuid);
    return r;
}

int gpu_copy(void *to, const void *from, size_t size, struct error *error) {
    return check(cudaMemcpy(to, from, size, cudaMemcpyDefault), "cudaMemcpy", error);
}

int gpu_stream_create(gpucache_stream *stream, struct error *error) {
    return check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "cudaStreamCreate",
                 error);
}

void gpu_stream_destroy(gpucache_stream stream) {
    cudaStreamDestroy(stream);
}
