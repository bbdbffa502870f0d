/* Launching kernels and host functions, and the hooks that nvcc's generated code calls. */
#include "device.h"
#include "settings.h"
#include "stream.h"
#include "torch_twins.h"
#include "twins.h"

#include <string.h>

/* The toolkit declares these for C++ only. */
void **__cudaRegisterFatBinary(void *binary);
void __cudaRegisterFatBinaryEnd(void **module);
void __cudaUnregisterFatBinary(void **module);
char __cudaInitModule(void **module);
void __cudaRegisterFunction(void **module, const char *stub, char *device_function,
                            const char *name, int thread_limit, uint3 *thread, uint3 *block,
                            dim3 *block_size, dim3 *grid_size, int *warp_size);
void __cudaRegisterVar(void **module, char *shadow, char *device_address, const char *name,
                       int is_extern, size_t size, int is_constant, int is_global);
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream);
cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void *stream);
cudaError_t __cudaGetKernel(const void **kernel, const void *stub);
cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared_bytes, cudaStream_t stream);
cudaError_t __cudaLaunchKernel_ptsz(const void *kernel, dim3 grid, dim3 block, void **arguments,
                                    size_t shared_bytes, cudaStream_t stream);

static struct kernel {
    const void *stub;
    const char *name;
} * kernels;
static size_t kernel_count;

static _Thread_local struct configuration {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
} configuration;

/* The GPU code in a module is never looked at, so one handle serves for all. */
void **__cudaRegisterFatBinary(void *binary) {
    static void *module;
    (void)binary;
    return &module;
}

void __cudaRegisterFatBinaryEnd(void **module) {
    (void)module;
}

void __cudaUnregisterFatBinary(void **module) {
    (void)module;
}

char __cudaInitModule(void **module) {
    (void)module;
    return 1;
}

void __cudaRegisterFunction(void **module, const char *stub, char *device_function,
                            const char *name, int thread_limit, uint3 *thread, uint3 *block,
                            dim3 *block_size, dim3 *grid_size, int *warp_size) {
    (void)module, (void)device_function, (void)thread_limit, (void)thread, (void)block;
    (void)block_size, (void)grid_size, (void)warp_size;
    pthread_mutex_lock(&sim_lock);
    kernels = resize(kernels, kernel_count + 1, sizeof *kernels);
    kernels[kernel_count++] = (struct kernel){stub, name};
    pthread_mutex_unlock(&sim_lock);
}

/* Thrust's headers define device variables. No call here takes a symbol, so none is kept. */
void __cudaRegisterVar(void **module, char *shadow, char *device_address, const char *name,
                       int is_extern, size_t size, int is_constant, int is_global) {
    (void)module, (void)shadow, (void)device_address, (void)name;
    (void)is_extern, (void)size, (void)is_constant, (void)is_global;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
    configuration = (struct configuration){grid, block, shared_bytes, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
                                       void *stream) {
    *grid = configuration.grid;
    *block = configuration.block;
    *shared_bytes = configuration.shared_bytes;
    *(cudaStream_t *)stream = configuration.stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *stub) {
    *kernel = stub;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared_bytes, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t __cudaLaunchKernel_ptsz(const void *kernel, dim3 grid, dim3 block, void **arguments,
                                    size_t shared_bytes, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes,
                            stream ? stream : cudaStreamPerThread);
}

static const char *name_of(const void *stub) {
    for (size_t i = 0; i < kernel_count; i++)
        if (kernels[i].stub == stub)
            return kernels[i].name;
    return NULL;
}

static cudaError_t get_attributes(struct cudaFuncAttributes *attributes, const void *stub) {
    if (!attributes)
        return cudaErrorInvalidValue;
    memset(attributes, 0, sizeof *attributes);
    /* CUB chooses its tuning by these. */
    attributes->ptxVersion = attributes->binaryVersion = 10 * COMPUTE_MAJOR + COMPUTE_MINOR;
    attributes->maxThreadsPerBlock = BLOCK_THREADS_MAX;
    return name_of(stub) ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
    API(FuncGetAttributes, NEEDS_CONTEXT, get_attributes(attr, func));
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    (void)attr, (void)value; /* They tune a kernel, and a twin needs no tuning. */
    API(FuncSetAttribute, NEEDS_CONTEXT,
        name_of(func) ? cudaSuccess : cudaErrorInvalidDeviceFunction);
}

static cudaError_t get_occupancy(int *blocks, const void *stub, int threads) {
    if (!blocks || threads <= 0)
        return cudaErrorInvalidValue;
    *blocks = BLOCK_THREADS_MAX / threads;
    return name_of(stub) ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks, const void *func,
                                                                   int blockSize,
                                                                   size_t dynamicSMemSize,
                                                                   unsigned flags) {
    (void)dynamicSMemSize, (void)flags;
    API(OccupancyMaxActiveBlocksPerMultiprocessorWithFlags, NEEDS_CONTEXT,
        get_occupancy(numBlocks, func, blockSize));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func,
                                                          int blockSize, size_t dynamicSMemSize) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        numBlocks, func, blockSize, dynamicSMemSize, cudaOccupancyDefault);
}

static bool run_nothing(const struct work *work, uint64_t elapsed_us) {
    (void)work, (void)elapsed_us;
    return true;
}

static cudaError_t launch_kernel(const void *stub, void **arguments, cudaStream_t stream) {
    const char *name = name_of(stub);
    struct work work = {.name = "kernel", .run = run_nothing};
    if (!name)
        return cudaErrorInvalidDeviceFunction;
    if (!twin_prepare(name, arguments, &work) && !torch_twin_prepare(name, arguments, &work) &&
        settings.is_strict)
        fatal("no twin can run in this kernel's place; CUDASIM_STRICT=0 skips it: %s", name);
    const cudaError_t error = stream_use(&stream);
    if (error)
        return error;
    return stream->device == device_current() ? stream_add(stream, &work)
                                              : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream) {
    (void)gridDim, (void)blockDim, (void)sharedMem;
    API(LaunchKernel, NEEDS_CONTEXT, launch_kernel(func, args, stream));
}

cudaError_t cudaLaunchCooperativeKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                                        size_t sharedMem, cudaStream_t stream) {
    (void)gridDim, (void)blockDim, (void)sharedMem;
    API(LaunchCooperativeKernel, NEEDS_CONTEXT, launch_kernel(func, args, stream));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args) {
    API(LaunchKernelExC, NEEDS_CONTEXT,
        config ? launch_kernel(func, args, config->stream) : cudaErrorInvalidValue);
}

static bool run_host_function(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    work->host.function(work->host.argument);
    return true;
}

static cudaError_t launch_host_function(cudaStream_t stream, cudaHostFn_t function,
                                        void *argument) {
    const struct work work = {
        .run = run_host_function, .is_host_function = true, .host = {function, argument}};
    const cudaError_t error = function ? stream_use(&stream) : cudaErrorInvalidValue;
    return error ? error : stream_add(stream, &work);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData) {
    API(LaunchHostFunc, NEEDS_CONTEXT, launch_host_function(stream, fn, userData));
}
