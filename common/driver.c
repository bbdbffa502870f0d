#include "common/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "common/bytes.h"
#include "common/shim.h"

enum { CONTEXT_EVENTS_VERSION = 12050 };

struct driver driver_calls;
/* Apart, since it must explain a failure to start. */
static _Atomic PFN_cuGetErrorString_v6000 error_text;

/* A missing call is no error to the driver_calls. */
static bool find(PFN_cuGetProcAddress_v12000 look_up, const char *name, int version, void *member) {
    void *address = NULL;
    if (look_up(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) != CUDA_SUCCESS)
        return false;
    memcpy(member, (const void *)&address, sizeof address);
    return address;
}

/* The real one, also under gpucache's shim, which would count again what the library allocates. */
static void *open_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
    void *symbol = library ? dlsym(library, SHIM_DRIVER_SYMBOL) : NULL;
    void *(*real_driver)(void);
    memcpy((void *)&real_driver, (const void *)&symbol, sizeof real_driver);
    return symbol ? real_driver() : library;
}

/* Several threads may load at once. A lock around it would deadlock with a constructor that
 * allocates, which runs under the loader's own. */
static bool load(struct driver *found) {
    void *library = open_driver();
    void *symbol = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    PFN_cuGetProcAddress_v12000 look_up;
    memcpy((void *)&look_up, (const void *)&symbol, sizeof look_up);
    bool is_complete = symbol;
#define FIND(member, name, version)                                                                \
    is_complete = is_complete && find(look_up, #name, version, (void *)&found->member);
    DRIVER_ENTRY_POINTS(FIND)
    if (!is_complete)
        return false;
#define TRY(member, name, version) find(look_up, #name, version, (void *)&found->member);
    DRIVER_OPTIONAL_ENTRY_POINTS(TRY)
    TRY(record_context, cuCtxRecordEvent, CONTEXT_EVENTS_VERSION)
    return true;
}

CUresult driver_start(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static atomic_bool has_started;
    if (has_started)
        return CUDA_SUCCESS;
    struct driver found = {0};
    const CUresult result = load(&found) ? found.init(0) : CUDA_ERROR_STUB_LIBRARY;
    error_text = found.error_text;
    if (result != CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&lock);
    if (!has_started)
        driver_calls = found;
    has_started = true;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

const struct driver *driver_get(void) {
    return driver_start() == CUDA_SUCCESS ? &driver_calls : NULL;
}

const char *driver_error_text(CUresult result) {
    const PFN_cuGetErrorString_v6000 look_up = error_text;
    const char *text = NULL;
    return look_up && look_up(result, &text) == CUDA_SUCCESS ? text : NULL;
}

void driver_device_uuid(int device, const struct cudaDeviceProp *properties, uint8_t uuid[16]) {
    CUuuid instance;
    const bool is_known = driver_get() && driver_calls.uuid(&instance, device) == CUDA_SUCCESS;
    memcpy(uuid, is_known ? instance.bytes : properties->uuid.bytes, sizeof instance.bytes);
}

CUresult driver_set_access(CUdeviceptr address, uint64_t size, int device,
                           CUmemAccess_flags access) {
    const CUmemAccessDesc description = {{CU_MEM_LOCATION_TYPE_DEVICE, device}, access};
    return driver_calls.set_access(address, size, &description, 1);
}

CUresult driver_map_at(CUdeviceptr address, CUmemGenericAllocationHandle handle, uint64_t size,
                       int device) {
    CUresult result = driver_calls.map(address, size, 0, handle, 0);
    if (result != CUDA_SUCCESS)
        return result;
    result = driver_set_access(address, size, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    if (result != CUDA_SUCCESS)
        driver_calls.unmap(address, size);
    return result;
}

CUresult driver_map(CUdeviceptr *address, CUmemGenericAllocationHandle handle, uint64_t size,
                    int device) {
    CUresult result = driver_calls.reserve(address, size, SEGMENT_UNIT, 0, 0);
    if (result == CUDA_SUCCESS &&
        (result = driver_map_at(*address, handle, size, device)) != CUDA_SUCCESS)
        driver_calls.free_address(*address, size);
    return result;
}

CUresult driver_unmap(CUdeviceptr address, uint64_t size) {
    const CUresult result = driver_calls.unmap(address, size);
    if (result == CUDA_SUCCESS)
        driver_calls.free_address(address, size); /* a failure loses only addresses */
    return result;
}
