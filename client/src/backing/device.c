/* Device and managed memory that the process allocates itself. */
#include "client/src/backing/backing.h"
#include "client/src/gpu/failure.h"

static int map(struct mapping *mapping, struct error *error) {
    struct gpu_scope scope;
    void *address = NULL;
    const bool is_managed = mapping->memory->kind == MEMORY_MANAGED;
    gpu_enter(&scope, mapping->context);
    const int status = (is_managed ? gpu_malloc_managed : gpu_malloc)(&address, mapping->size);
    gpu_leave(&scope);
    if (status != 0)
        return gpu_call_failed(is_managed ? "cudaMallocManaged" : "cudaMalloc", mapping->size,
                               status, error);
    mapping_set_address(mapping, address);
    return 0;
}

static int unmap(struct mapping *mapping) {
    return gpu_free(mapping->address);
}

static int map_page(struct mapping *mapping, void *address, struct error *error) {
    struct gpu_scope scope;
    gpu_enter(&scope, mapping->memory->device);
    const int status = gpu_map_page(address, -1, mapping->size, mapping->memory->device);
    gpu_leave(&scope);
    return status ? gpu_call_failed("the vmm mapping", mapping->size, status, error) : 0;
}

static int unmap_page(struct mapping *mapping) {
    struct gpu_scope scope;
    gpu_enter(&scope, mapping->memory->device);
    const int status = gpu_unmap_page(mapping->address, mapping->size);
    gpu_leave(&scope);
    return status;
}

const struct backing backing_device = {.map = map,
                                       .unmap = unmap,
                                       .map_page = map_page,
                                       .unmap_page = unmap_page,
                                       .ends_with_context = true};
