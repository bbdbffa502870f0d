#include "client/src/backing/open.h"

#include <errno.h>

#include "client/src/backing/backing.h"
#include "client/src/stream/registry.h"

static int unmap(struct mapping *mapping) {
    return mapping->range ? range_vacate(mapping) : backing_of(mapping)->unmap(mapping);
}

bool mapping_close(struct mapping *mapping) {
    if (!mapping->address)
        return true;
    if (mapping->memory->kind == MEMORY_HOST)
        return unmap(mapping) == 0;
    struct gpu_scope scope;
    gpu_enter(&scope, mapping->device);
    const bool is_closed =
        (!mapping->needs_synchronize || streams_synchronize(mapping->device) == 0) &&
        unmap(mapping) == 0;
    gpu_leave(&scope);
    return is_closed;
}

int mapping_open(struct mapping *mapping, struct error *error) {
    if (mapping->address)
        return 0;
    mapping->device = memory_stream_device(mapping->memory);
    return backing_of(mapping)->map(mapping, error);
}

/* A spare one that another pool has left open has an address of its own, which it must leave. */
int mapping_open_page(struct mapping *mapping, struct range *range, uintptr_t address,
                      struct error *error) {
    if (!mapping_close(mapping)) {
        mapping_set_address(mapping, mapping->address);
        return error_set(error, -EIO, "a segment cannot be unmapped, to become a page");
    }
    return range_place(mapping, range, address, error);
}
