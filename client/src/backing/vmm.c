/* Device memory that comes by a descriptor, and is mapped through the driver's virtual memory
 * calls. */
#include "client/src/backing/backing.h"
#include "client/src/backing/descriptor.h"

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

const struct backing backing_vmm = {.map = map, .unmap = unmap};
