/* How a program finds the driver API. The library exports none of it, just as libcudart does not.
 */
#include "api.h"
#include "settings.h"

#include <string.h>

/* CUDA 12 gives the plain name to an older call, which knows nothing of MIG. */
#undef cuDeviceGetUuid
#define cuDeviceGetUuid cuDeviceGetUuid_v2

enum { CONTEXT_EVENTS_VERSION = 12050 };

#define AS_ENTRY(name) {#name, (void (*)(void))(name)},
static const struct entry {
    const char *name;
    void (*function)(void);
} entries[] = {AS_ENTRY(cuGetErrorString) DRIVER_FUNCTIONS(AS_ENTRY)};

/* A missing symbol is no error. */
static cudaError_t find(const char *name, void **function, unsigned version,
                        enum cudaDriverEntryPointQueryResult *status) {
    if (!name || !function)
        return cudaErrorInvalidValue;
    *function = NULL;
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
        if (strcmp(entries[i].name, name) == 0)
            memcpy((void *)function, (const void *)&entries[i].function, sizeof *function);
    enum cudaDriverEntryPointQueryResult result =
        *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    if (strcmp(name, "cuCtxRecordEvent") == 0 &&
        (!settings.has_context_events || version < CONTEXT_EVENTS_VERSION)) {
        *function = NULL;
        result = settings.has_context_events ? cudaDriverEntryPointVersionNotSufficent
                                             : cudaDriverEntryPointSymbolNotFound;
    }
    if (status)
        *status = result;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus) {
    (void)flags;
    API(GetDriverEntryPoint, NEEDS_DRIVER, find(symbol, funcPtr, CUDART_VERSION, driverStatus));
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
    (void)flags;
    API(GetDriverEntryPointByVersion, NEEDS_DRIVER,
        cudaVersion <= CUDART_VERSION ? find(symbol, funcPtr, cudaVersion, driverStatus)
                                      : cudaErrorInvalidValue);
}
#endif
