/* gpu/swap.h. A handle is a chunk, and its contents are its live blocks, which a copy carries from
 * chunk to chunk. There is no digest kernel. */
#include "client/src/gpu/swap.h"

#include "tests/simulation/guest/cuda.h"

enum { NOT_SUPPORTED = 801 };

struct gpu_properties gpu_usual_properties(int device) {
    return (struct gpu_properties){{(uint64_t)device}};
}

int gpu_handle_create(gpu_handle *handle, uint64_t size, const struct gpu_properties *properties) {
    const int status = cuda_begin_vmm_call();
    if (status != 0)
        return status;
    struct chunk *chunk = chunk_new(machine.memories[properties->words[0]], size, world.running);
    if (!chunk)
        return GPU_OUT_OF_MEMORY;
    /* The process has it as a mapping that nobody knows of, and so loses it at its death. */
    *handle = space_reserve(own_space(), size);
    space_map(own_space(), *handle, chunk, VIEW_HANDLE);
    return 0;
}

static struct chunk *chunk_of(gpu_handle handle) {
    const struct view *view = space_view_at(own_space(), handle);
    EXPECT(view && view->address == handle && view->kind == VIEW_HANDLE);
    return view->chunk;
}

int gpu_handle_release(gpu_handle handle) {
    const int status = cuda_begin_vmm_call();
    if (status == 0) {
        const uint64_t size = chunk_of(handle)->size;
        space_unmap(own_space(), handle, size);
        space_unreserve(own_space(), handle, size);
    }
    return status;
}

int gpu_handle_map(void *address, uint64_t size, gpu_handle handle) {
    const int status = cuda_may_fail(cuda_begin_vmm_call());
    EXPECT(chunk_of(handle)->size == size);
    if (status == 0)
        space_map(own_space(), (uintptr_t)address, chunk_of(handle), VIEW_MAPPED);
    return status;
}

int gpu_set_access(void *address, uint64_t size, uint64_t gpus, struct gpu_access access) {
    EXPECT(space_view_at(own_space(), (uintptr_t)address));
    return cuda_begin_vmm_call();
}

int gpu_start_copy(void *to, const void *from, uint64_t size, gpu_stream stream) {
    const int status = cuda_may_fail(cuda_begin_call());
    if (status == 0)
        uses_copy((uintptr_t)to, (uintptr_t)from, size, cuda_launch_copy(stream));
    return status;
}

/* clang-format off */
bool gpu_has_vmm(int device) { return true; }
int gpu_load_digest_kernel(gpu_kernel *kernel) { return NOT_SUPPORTED; }
int gpu_start_digests(gpu_kernel kernel, const void *address, uint64_t chunks,
                      struct digest_key key, struct digest *digests, gpu_stream stream) {
    return NOT_SUPPORTED;
}
int gpu_start_zeroing(void *address, uint64_t size, gpu_stream stream) { return cuda_begin_call(); }
int gpu_malloc_pinned(void **address, uint64_t size) { return NOT_SUPPORTED; }
int gpu_free_pinned(void *address) { return NOT_SUPPORTED; }
/* clang-format on */
