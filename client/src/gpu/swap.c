#include "client/src/gpu/swap.h"

#include <assert.h>
#include <string.h>

#include "client/src/gpu/context.h"
#include "client/src/gpu/digest_ptx.h"

static_assert(sizeof(struct gpu_properties) == sizeof(CUmemAllocationProp), "it holds one");

/* A call that the driver lacks only costs the digests. */
#define CALL_IF_PRESENT(name, ...)                                                                 \
    (driver_calls.name ? CALL(name, __VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)

bool gpu_has_vmm(int device) {
    return gpu_has_attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
}

struct gpu_properties gpu_usual_properties(int device) {
    const CUmemAllocationProp usual = gpu_page_properties(device);
    struct gpu_properties properties;
    memcpy(&properties, &usual, sizeof usual);
    return properties;
}

int gpu_handle_create(gpu_handle *handle, uint64_t size, const struct gpu_properties *properties) {
    CUmemAllocationProp given;
    CUmemGenericAllocationHandle made = 0;
    memcpy(&given, properties, sizeof given);
    const CUresult result = driver_calls.create(&made, size, &given, 0);
    *handle = made;
    return (int)result;
}

int gpu_handle_release(gpu_handle handle) {
    return (int)driver_calls.release(handle);
}

int gpu_handle_map(void *address, uint64_t size, gpu_handle handle) {
    return (int)driver_calls.map((CUdeviceptr)address, size, 0, handle, 0);
}

int gpu_set_access(void *address, uint64_t size, uint64_t devices, struct gpu_access access) {
    CUmemAccessDesc list[GPU_DEVICES_MAX];
    size_t count = 0;
    for (int device = 0; device < GPU_DEVICES_MAX; device++)
        if (devices >> device & 1)
            list[count++] =
                (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, device},
                                  access.writers >> device & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                  : access.readers >> device & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                                                 : CU_MEM_ACCESS_FLAGS_PROT_NONE};
    return count ? (int)driver_calls.set_access((CUdeviceptr)address, size, list, count) : 0;
}

int gpu_start_copy(void *to, const void *from, uint64_t size, gpu_stream stream) {
    return CALL(copy, (CUdeviceptr)to, (CUdeviceptr)from, size, stream);
}

int gpu_start_zeroing(void *address, uint64_t size, gpu_stream stream) {
    return CALL(fill, (CUdeviceptr)address, 0, size, stream);
}

int gpu_start_digests(gpu_kernel kernel, const void *address, uint64_t chunks,
                      struct digest_key key, struct digest *digests, gpu_stream stream) {
    void *arguments[] = {(void *)&address, (void *)&digests, &chunks, &key.first, &key.second};
    return CALL_IF_PRESENT(launch, kernel, (unsigned)chunks, 1, 1, DIGEST_THREADS, 1, 1, 0, stream,
                           arguments, NULL);
}

int gpu_load_digest_kernel(gpu_kernel *kernel) {
    static CUlibrary library; /* it belongs to no context */
    CUlibrary loaded = library;
    CUkernel found = NULL;
    int status =
        loaded ? 0
               : CALL_IF_PRESENT(library_load, &loaded, digest_ptx, NULL, NULL, 0, NULL, NULL, 0);
    if (status != 0)
        return status;
    library = loaded;
    status = CALL_IF_PRESENT(library_kernel, &found, library, DIGEST_KERNEL);
    return status ? status : CALL_IF_PRESENT(kernel_function, kernel, found);
}

int gpu_malloc_pinned(void **address, uint64_t size) {
    return CALL_IF_PRESENT(host_allocate, address, size, CU_MEMHOSTALLOC_DEVICEMAP);
}

int gpu_free_pinned(void *address) {
    return gpu_context_is_alive(gpu_innermost->context) ? CALL_IF_PRESENT(host_free, address)
                                                        : GPU_CONTEXT_ENDED;
}
