/* Finding and starting the driver, and the last error. */
#include "runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct driver drivers[2];
_Thread_local bool is_per_thread;

static const struct cudasim_tally *tally;
static cudaError_t start_error;
static atomic_bool is_unloading;
static _Thread_local cudaError_t last_error;

void *runtime_find_symbol(const char *name) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    void *symbol = library ? dlsym(library, name) : NULL;
    if (library && !symbol) /* a forwarder may have the driver's name */
        symbol = dlsym(RTLD_DEFAULT, name);
    if (!symbol) {
        fprintf(stderr, "cudasim: %s; put the simulator's folder on LD_LIBRARY_PATH\n", dlerror());
        abort();
    }
    return symbol;
}

void runtime_set_quiet(bool is_quiet) {
    tally->set_quiet(is_quiet);
}

static void unload(void) {
    is_unloading = true;
    runtime_set_quiet(true);
    devices_release();
    runtime_set_quiet(false);
}

/* As NVIDIA's does: one symbol, and through it each call in the version of its own form. */
static void start(void) {
    PFN_cuGetProcAddress_v12000 find;
    void *symbol = runtime_find_symbol("cuGetProcAddress_v2");
    memcpy((void *)&find, (const void *)&symbol, sizeof find);
    tally = runtime_find_symbol("cudasim_tally");
#define FIND(name, version, suffix, counter)                                                       \
    find(#name, (void **)&drivers[0].name##_, version, CU_GET_PROC_ADDRESS_DEFAULT, NULL);         \
    find(#name, (void **)&drivers[1].name##_, version,                                             \
         CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL);
    DRIVER_CALLS_OF_RUNTIME(FIND)

    runtime_set_quiet(true);
    const CUresult result = DRIVER(cuInit)(0);
    runtime_set_quiet(false);
    start_error =
        result == CUDA_ERROR_STUB_LIBRARY ? cudaErrorInsufficientDriver : (cudaError_t)result;
    /* Exit handlers from before the first call run too late. */
    atexit(unload);
}

static cudaError_t state(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return is_unloading ? cudaErrorCudartUnloading : start_error;
}

cudaError_t runtime_enter(enum needs needs) {
    cudaError_t error = state();
    if (error || needs == NEEDS_DRIVER)
        return error;
    runtime_set_quiet(true);
    error = device_bind();
    runtime_set_quiet(false);
    return error;
}

cudaError_t runtime_enter_as(enum function function, enum needs needs) {
    cudaError_t error = runtime_enter(needs);
    if (!error)
        error = (cudaError_t)tally->count(function, true);
    runtime_set_quiet(true);
    return error;
}

cudaError_t runtime_leave(cudaError_t error) {
    runtime_set_quiet(false);
    if (is_unloading)
        error = cudaErrorCudartUnloading;
    if (error && error != cudaErrorNotReady)
        last_error = error;
    return error;
}

/* No reading clears a sticky error, nor that of a forked child. */
static cudaError_t read_last_error(enum function function) {
    const cudaError_t error = state();
    tally->count(function, false);
    if (error)
        return error;
    unsigned flags;
    runtime_set_quiet(true);
    const CUresult lasting = DRIVER(cuCtxGetFlags)(&flags);
    runtime_set_quiet(false);
    return lasting && lasting != CUDA_ERROR_INVALID_CONTEXT &&
                   lasting != CUDA_ERROR_CONTEXT_IS_DESTROYED
               ? (cudaError_t)lasting
               : last_error;
}

cudaError_t cudaPeekAtLastError(void) {
    return read_last_error(FUNCTION_PeekAtLastError);
}

cudaError_t cudaGetLastError(void) {
    const cudaError_t error = read_last_error(FUNCTION_GetLastError);
    last_error = cudaSuccess;
    return error;
}

static CUresult give_version(int *version) {
    if (version)
        *version = CUDART_VERSION;
    return version ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion) {
    COMPOSE(RuntimeGetVersion, NEEDS_DRIVER, give_version(runtimeVersion));
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    COMPOSE(DriverGetVersion, NEEDS_DRIVER, DRIVER(cuDriverGetVersion)(driverVersion));
}

static CUresult find_entry_point(const char *name, void **function, unsigned version,
                                 unsigned long long flags,
                                 enum cudaDriverEntryPointQueryResult *status) {
    if (flags == cudaEnableDefault && is_per_thread)
        flags = cudaEnablePerThreadDefaultStream;
    return DRIVER(cuGetProcAddress)(name, function, (int)version, flags,
                                    (CUdriverProcAddressQueryResult *)status);
}

cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus) {
    COMPOSE(GetDriverEntryPoint, NEEDS_DRIVER,
            find_entry_point(symbol, funcPtr, CUDART_VERSION, flags, driverStatus));
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
    COMPOSE(GetDriverEntryPointByVersion, NEEDS_DRIVER,
            find_entry_point(symbol, funcPtr, cudaVersion, flags, driverStatus));
}
#endif
