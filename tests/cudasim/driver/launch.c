/* Launching kernels and host functions. GPU code is never looked at: a kernel is its name. */
#include "context.h"
#include "device.h"
#include "settings.h"
#include "torch_twins.h"
#include "twins.h"

#include <string.h>

static cudaError_t load(CUlibrary *library) {
    static char only;
    return GIVE(library, (CUlibrary)&only);
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *jitOptions,
                           void **jitOptionsValues, unsigned numJitOptions,
                           CUlibraryOption *libraryOptions, void **libraryOptionValues,
                           unsigned numLibraryOptions) {
    (void)code, (void)jitOptions, (void)jitOptionsValues, (void)numJitOptions;
    (void)libraryOptions, (void)libraryOptionValues, (void)numLibraryOptions;
    API(cuLibraryLoadData, NEEDS_DRIVER, load(library));
}

static cudaError_t find_kernel(CUkernel *kernel, const char *name) {
    static char **names;
    static size_t count;
    size_t i = 0;
    while (i < count && strcmp(names[i], name) != 0)
        i++;
    if (i == count) {
        names = resize((void *)names, ++count, sizeof *names);
        names[i] = memcpy(resize(NULL, strlen(name) + 1, 1), name, strlen(name) + 1);
    }
    return GIVE(kernel, (CUkernel)names[i]);
}

CUresult cuLibraryGetKernel(CUkernel *pKernel, CUlibrary library, const char *name) {
    API(cuLibraryGetKernel, NEEDS_DRIVER,
        library && name ? find_kernel(pKernel, name) : cudaErrorInvalidValue);
}

CUresult cuKernelGetFunction(CUfunction *pFunc, CUkernel kernel) {
    API(cuKernelGetFunction, NEEDS_CONTEXT, GIVE(pFunc, (CUfunction)kernel));
}

/* CUB chooses its tuning by these. */
static int attribute_of_kernels(CUfunction_attribute attribute) {
    if (attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION || attribute == CU_FUNC_ATTRIBUTE_BINARY_VERSION)
        return 10 * COMPUTE_MAJOR + COMPUTE_MINOR;
    return attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? BLOCK_THREADS_MAX : 0;
}

CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc) {
    API(FuncGetAttributes, NEEDS_CONTEXT,
        hfunc ? GIVE(pi, attribute_of_kernels(attrib)) : cudaErrorInvalidResourceHandle);
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
    (void)attrib, (void)value; /* They tune a kernel, and a twin needs no tuning. */
    API(FuncSetAttribute, NEEDS_CONTEXT, hfunc ? cudaSuccess : cudaErrorInvalidResourceHandle);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks, CUfunction func,
                                                              int blockSize, size_t dynamicSMemSize,
                                                              unsigned flags) {
    (void)dynamicSMemSize, (void)flags;
    API(OccupancyMaxActiveBlocksPerMultiprocessorWithFlags, NEEDS_CONTEXT,
        func && blockSize > 0 ? GIVE(numBlocks, BLOCK_THREADS_MAX / blockSize)
                              : cudaErrorInvalidValue);
}

static bool run_nothing(const struct work *work, uint64_t elapsed_us) {
    (void)work, (void)elapsed_us;
    return true;
}

static cudaError_t launch_kernel(const char *name, void **arguments, cudaStream_t stream) {
    struct work work = {.name = "kernel", .run = run_nothing};
    if (!name)
        return cudaErrorInvalidResourceHandle;
    if (!twin_prepare(name, arguments, &work) && !torch_twin_prepare(name, arguments, &work) &&
        settings.is_strict)
        fatal("no twin can run in this kernel's place; CUDASIM_STRICT=0 skips it: %s", name);
    const cudaError_t error = stream_use(&stream);
    if (error)
        return error;
    return stream->context == context_current() ? stream_add(stream, &work)
                                                : cudaErrorInvalidResourceHandle;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
    (void)gridDimX, (void)gridDimY, (void)gridDimZ, (void)blockDimX, (void)blockDimY;
    (void)blockDimZ, (void)sharedMemBytes;
    API(LaunchKernel, NEEDS_CONTEXT,
        extra ? cudaErrorNotSupported : launch_kernel((const char *)f, kernelParams, hStream));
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

CUresult cuLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData) {
    API(LaunchHostFunc, NEEDS_CONTEXT, launch_host_function(stream, fn, userData));
}
