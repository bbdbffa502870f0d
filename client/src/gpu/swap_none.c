/* Where there is no CUDA no device has virtual memory, so nothing below the first call is reached.
 */
#include "client/src/gpu/swap.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { NOT_SUPPORTED = 801 };

/* clang-format off */
bool gpu_has_vmm(int device) { return false; }
struct gpu_properties gpu_usual_properties(int device) { return (struct gpu_properties){0}; }
int gpu_handle_create(gpu_handle *handle, uint64_t size, const struct gpu_properties *properties) {
    return NOT_SUPPORTED;
}
int gpu_handle_release(gpu_handle handle) { return NOT_SUPPORTED; }
int gpu_handle_map(void *address, uint64_t size, gpu_handle handle) { return NOT_SUPPORTED; }
int gpu_set_access(void *address, uint64_t size, uint64_t devices, struct gpu_access access) {
    return NOT_SUPPORTED;
}
int gpu_start_copy(void *to, const void *from, uint64_t size, gpu_stream stream) {
    return NOT_SUPPORTED;
}
int gpu_start_zeroing(void *address, uint64_t size, gpu_stream stream) { return NOT_SUPPORTED; }
int gpu_start_digests(gpu_kernel kernel, const void *address, uint64_t chunks,
                      struct digest_key key, struct digest *digests, gpu_stream stream) {
    return NOT_SUPPORTED;
}
int gpu_load_digest_kernel(gpu_kernel *kernel) { return NOT_SUPPORTED; }
int gpu_malloc_pinned(void **address, uint64_t size) { return NOT_SUPPORTED; }
int gpu_free_pinned(void *address) { return NOT_SUPPORTED; }
/* clang-format on */
