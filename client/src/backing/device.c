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

/* A page differs from the daemon's only in having no descriptor. */
static int map_page(struct mapping *mapping, void *address, struct error *error) {
    return backing_vmm.map_page(mapping, address, error);
}

static int unmap_page(struct mapping *mapping) {
    return backing_vmm.unmap_page(mapping);
}

const struct backing backing_device = {.map = map,
                                       .unmap = unmap,
                                       .map_page = map_page,
                                       .unmap_page = unmap_page,
                                       .ends_with_context = true};
