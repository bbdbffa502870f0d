/* Launching kernels and host functions, and the hooks that nvcc's generated code calls. */
#include "runtime.h"

#include <pthread.h>
#include <stdlib.h>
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
    CUkernel handle; /* once it has been used */
} * kernels;
static size_t kernel_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void acquire(void) {
    pthread_mutex_lock(&lock);
}

static void release(void) {
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(acquire, release, release);
}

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
    acquire();
    struct kernel *more = realloc(kernels, (kernel_count + 1) * sizeof *kernels);
    if (!more)
        abort();
    kernels = more;
    kernels[kernel_count++] = (struct kernel){stub, name, NULL};
    release();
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

/* The driver is not called with the lock held. */
static cudaError_t find_function(CUfunction *function, const void *stub) {
    acquire();
    size_t i = 0;
    while (i < kernel_count && kernels[i].stub != stub)
        i++;
    struct kernel kernel = i < kernel_count ? kernels[i] : (struct kernel){0};
    release();
    if (!kernel.name)
        return cudaErrorInvalidDeviceFunction;
    CUlibrary library;
    CUresult result = CUDA_SUCCESS;
    if (!kernel.handle &&
        !(result = DRIVER(cuLibraryLoadData)(&library, stub, NULL, NULL, 0, NULL, NULL, 0)) &&
        !(result = DRIVER(cuLibraryGetKernel)(&kernel.handle, library, kernel.name))) {
        acquire();
        kernels[i].handle = kernel.handle;
        release();
    }
    return (cudaError_t)(result ? result : DRIVER(cuKernelGetFunction)(function, kernel.handle));
}

static cudaError_t get_attributes(struct cudaFuncAttributes *out, const void *stub) {
    CUfunction function;
    const cudaError_t error = out ? find_function(&function, stub) : cudaErrorInvalidValue;
    if (error)
        return error;
    memset(out, 0, sizeof *out);
    DRIVER(cuFuncGetAttribute)(&out->ptxVersion, CU_FUNC_ATTRIBUTE_PTX_VERSION, function);
    DRIVER(cuFuncGetAttribute)(&out->binaryVersion, CU_FUNC_ATTRIBUTE_BINARY_VERSION, function);
    return (cudaError_t)DRIVER(cuFuncGetAttribute)(
        &out->maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
    COMPOSE(FuncGetAttributes, NEEDS_CONTEXT, get_attributes(attr, func));
}

static cudaError_t set_attribute(const void *stub, enum cudaFuncAttribute attribute, int value) {
    CUfunction function;
    const cudaError_t error = find_function(&function, stub);
    return error ? error
                 : (cudaError_t)DRIVER(cuFuncSetAttribute)(function,
                                                           (CUfunction_attribute)attribute, value);
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    COMPOSE(FuncSetAttribute, NEEDS_CONTEXT, set_attribute(func, attr, value));
}

static cudaError_t get_occupancy(int *blocks, const void *stub, int threads, size_t shared_bytes,
                                 unsigned flags) {
    CUfunction function;
    const cudaError_t error = find_function(&function, stub);
    return error ? error
                 : (cudaError_t)DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)(
                       blocks, function, threads, shared_bytes, flags);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks, const void *func,
                                                                   int blockSize,
                                                                   size_t dynamicSMemSize,
                                                                   unsigned flags) {
    COMPOSE(OccupancyMaxActiveBlocksPerMultiprocessorWithFlags, NEEDS_CONTEXT,
            get_occupancy(numBlocks, func, blockSize, dynamicSMemSize, flags));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func,
                                                          int blockSize, size_t dynamicSMemSize) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        numBlocks, func, blockSize, dynamicSMemSize, cudaOccupancyDefault);
}

static cudaError_t launch(const void *stub, dim3 grid, dim3 block, void **arguments,
                          size_t shared_bytes, cudaStream_t stream) {
    CUfunction function;
    const cudaError_t error = find_function(&function, stub);
    return error ? error
                 : (cudaError_t)DRIVER(cuLaunchKernel)(function, grid.x, grid.y, grid.z, block.x,
                                                       block.y, block.z, (unsigned)shared_bytes,
                                                       stream, arguments, NULL);
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream) {
    COMPOSE(LaunchKernel, NEEDS_CONTEXT, launch(func, gridDim, blockDim, args, sharedMem, stream));
}

cudaError_t cudaLaunchCooperativeKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                                        size_t sharedMem, cudaStream_t stream) {
    COMPOSE(LaunchCooperativeKernel, NEEDS_CONTEXT,
            launch(func, gridDim, blockDim, args, sharedMem, stream));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args) {
    COMPOSE(LaunchKernelExC, NEEDS_CONTEXT,
            config ? launch(func, config->gridDim, config->blockDim, args, config->dynamicSmemBytes,
                            config->stream)
                   : cudaErrorInvalidValue);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData) {
    FORWARD(NEEDS_CONTEXT, cuLaunchHostFunc, stream, fn, userData);
}
