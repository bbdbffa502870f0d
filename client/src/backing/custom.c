/* Memory from the caller's own functions. */
#include <errno.h>

#include "client/src/backing/backing.h"
#include "common/bytes.h"

static int map(struct mapping *mapping, struct error *error) {
    const struct gpucache_source *functions = &mapping->custom->functions;
    struct gpu_scope scope;
    if (mapping->context >= 0)
        gpu_enter(&scope, mapping->context);
    void *address = functions->allocate(mapping->size, functions->context);
    if (address && functions->zero)
        functions->zero(address, mapping->size, functions->context);
    if (mapping->context >= 0)
        gpu_leave(&scope);
    mapping_set_address(mapping, address);
    return address ? 0
                   : error_set(error, -ENOMEM, "its allocate function gave no segment of %s",
                               BYTES(mapping->size));
}

static int unmap(struct mapping *mapping) {
    const struct gpucache_source *functions = &mapping->custom->functions;
    /* What they gave may have gone with the context, and its address to someone else. */
    if (!mapping->custom->is_closed &&
        !(mapping->ends_with_context && !gpu_context_is_alive(mapping->context)))
        functions->free(mapping->address, mapping->size, functions->context);
    return 0;
}

const struct backing backing_custom = {.map = map, .unmap = unmap, .ends_with_context = true};
