/* gpu.h's memory. */
#include "tests/simulation/guest/cuda.h"

enum { INVALID_VALUE = 1, NOT_SUPPORTED = 801 };

int cuda_may_fail(int status) {
    if (status != 0 || !world.has_faults || below(200))
        return status;
    seen.opening_failed++;
    return INVALID_VALUE;
}

static void *map_anywhere(struct chunk *chunk, enum view_kind kind) {
    const uintptr_t address = space_reserve(own_space(), chunk->size);
    space_map(own_space(), address, chunk, kind);
    return (void *)address;
}

static struct view *view_at(const void *address, enum view_kind kind) {
    struct view *view = space_view_at(own_space(), (uintptr_t)address);
    EXPECT(view && view->address == (uintptr_t)address && view->kind == kind);
    return view;
}

static int close_view(void *address, enum view_kind kind) {
    if (kind != VIEW_MAPPED)
        cuda_await_device();
    const int status = kind == VIEW_MAPPED ? cuda_begin_vmm_call() : cuda_begin_call();
    if (status != 0 || --view_at(address, kind)->openings > 0)
        return status;
    const uint64_t size = view_at(address, kind)->chunk->size;
    space_unmap(own_space(), (uintptr_t)address, size);
    space_unreserve(own_space(), (uintptr_t)address, size);
    return 0;
}

/* ---- The process's own ---- */

int gpu_malloc(void **address, uint64_t size) {
    const int status = cuda_begin_call();
    if (status != 0)
        return status;
    struct chunk *chunk = chunk_new(machine.memories[guest_thread.device], size, world.running);
    if (!chunk)
        return GPU_OUT_OF_MEMORY;
    *address = map_anywhere(chunk, VIEW_OWN);
    return 0;
}

int gpu_free(void *address) {
    return close_view(address, VIEW_OWN);
}

uint64_t gpu_free_bytes(void) {
    const uint64_t bytes = driver_free_bytes(machine.memories[guest_thread.device]);
    world.running->refusals += bytes < guest_thread.wanted; /* the driver's word that it is full */
    return bytes;
}

int gpu_register(void *address, uint64_t size) {
    EXPECT(view_at(address, VIEW_MAPPED)->chunk->size == size);
    return cuda_may_fail(cuda_begin_call());
}

int gpu_unregister(void *address) {
    view_at(address, VIEW_MAPPED);
    return cuda_begin_call();
}

/* ---- cudaIpc ---- */

int gpu_import(void **address, const uint8_t *handle) {
    const int status = cuda_may_fail(cuda_begin_call());
    struct chunk *chunk = chunk_by_handle(handle);
    if (status != 0 || !chunk)
        return status ? status : INVALID_VALUE;
    EXPECT(chunk->memory == machine.memories[guest_thread.device]);
    LIST_FOR_EACH (struct view, view, &own_space()->views, link)
        EXPECT(view->chunk != chunk);
    *address = map_anywhere(chunk, VIEW_IMPORT);
    return 0;
}

int gpu_import_on_peer(void **address, const uint8_t *handle, gpu_context owner) {
    const int status = cuda_begin_call();
    const struct chunk *chunk = chunk_by_handle(handle);
    LIST_FOR_EACH (struct view, view, &own_space()->views, link) {
        if (status == 0 && view->chunk == chunk) {
            view->openings++;
            *address = (void *)view->address;
            return 0;
        }
    }
    return INVALID_VALUE;
}

int gpu_close_import(void *address) {
    return close_view(address, VIEW_IMPORT);
}

/* ---- Virtual memory management ---- */

static struct chunk *chunk_of(int descriptor, uint64_t size, int device) {
    struct chunk *chunk = space_file(own_space(), descriptor)->chunk;
    EXPECT(chunk && chunk->size == size && chunk->memory == machine.memories[device]);
    return chunk;
}

int gpu_map(void **address, int descriptor, uint64_t size, int device) {
    const int status = cuda_may_fail(cuda_begin_vmm_call());
    if (status == 0)
        *address = map_anywhere(chunk_of(descriptor, size, device), VIEW_MAPPED);
    return status;
}

int gpu_make_read_only(void *address, uint64_t size, int device) {
    EXPECT(view_at(address, VIEW_MAPPED)->chunk->is_for_buffer);
    return cuda_begin_vmm_call();
}

int gpu_unmap(void *address, uint64_t size) {
    return close_view(address, VIEW_MAPPED);
}

int gpu_reserve(void **address, uint64_t size, int device) {
    *address = (void *)space_reserve(own_space(), size);
    return 0;
}

void gpu_free_addresses(void *address, uint64_t size) {
    space_unreserve(own_space(), (uintptr_t)address, size);
}

int gpu_map_page(void *address, int descriptor, uint64_t size, int device) {
    const int status =
        descriptor < 0 ? cuda_begin_vmm_call() : cuda_may_fail(cuda_begin_vmm_call());
    if (status != 0)
        return status;
    struct chunk *chunk = descriptor < 0 ? chunk_new(machine.memories[device], size, world.running)
                                         : chunk_of(descriptor, size, device);
    if (!chunk)
        return GPU_OUT_OF_MEMORY;
    space_map(own_space(), (uintptr_t)address, chunk, VIEW_MAPPED);
    return 0;
}

int gpu_unmap_page(void *address, uint64_t size) {
    const int status = cuda_begin_vmm_call();
    EXPECT(status != 0 || space_unmap(own_space(), (uintptr_t)address, size) > 0);
    seen.page_given_up++;
    return status;
}

/* The program opens no managed pool, exports and replaces nothing, and sets neither `guard` nor
 * `poison`. */
/* clang-format off */
int gpu_malloc_managed(void **address, uint64_t size) { return NOT_SUPPORTED; }
int gpu_export(uint8_t *handle, void *address) { return NOT_SUPPORTED; }
int gpu_export_page(int *descriptor, void *address) { return NOT_SUPPORTED; }
int gpu_fill(void *address, int byte, uint64_t size, gpu_stream stream) { return NOT_SUPPORTED; }
int gpu_memcpy(void *to, const void *from, uint64_t size, gpu_stream stream) { return NOT_SUPPORTED; }
int gpu_map_over(void *address, int descriptor, uint64_t size, int device) { return NOT_SUPPORTED; }
/* clang-format on */
