/* Device memory that comes by a descriptor, and is mapped through the driver's virtual memory
 * calls. */
#include <errno.h>

#include "client/src/backing/backing.h"
#include "client/src/backing/descriptor.h"
#include "client/src/gpu/failure.h"

static int map(struct mapping *mapping, struct error *error) {
    void *address = NULL;
    const int r = descriptor_map_on_device(&address, mapping->descriptor, mapping->size,
                                           mapping->memory->device, error);
    mapping_set_address(mapping, address);
    return r;
}

static int unmap(struct mapping *mapping) {
    return gpu_unmap(mapping->address, mapping->size);
}

static int map_page(struct mapping *mapping, void *address, struct error *error) {
    if (mapping->transport == WIRE__TRANSPORT__TRANSPORT_VMM && mapping->descriptor < 0)
        return descriptor_cannot_be_mapped(mapping->size, EBADF, error);
    struct gpu_scope scope;
    gpu_enter(&scope, mapping->memory->device);
    const int status =
        gpu_map_page(address, mapping->descriptor, mapping->size, mapping->memory->device);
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

const struct backing backing_vmm = {
    .map = map, .unmap = unmap, .map_page = map_page, .unmap_page = unmap_page};
