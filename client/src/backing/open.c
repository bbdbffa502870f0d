#include "client/src/backing/open.h"

#include <errno.h>

#include "client/src/backing/backing.h"
#include "client/src/backing/range.h"
#include "client/src/base/state.h"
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
    gpu_enter(&scope, mapping->context);
    const bool is_gone =
        scope.status == GPU_CONTEXT_ENDED && mapping->ends_with_context && !mapping->peers;
    int status = mapping->needs_synchronize && !is_gone ? streams_synchronize() : 0;
    if (status == 0)
        status = unmap(mapping);
    gpu_leave(&scope);
    return status == 0 || (status == GPU_CONTEXT_ENDED && mapping->ends_with_context);
}

int mapping_open(struct mapping *mapping, gpu_context context, struct error *error) {
    if (mapping->address && (!mapping->ends_with_context || mapping->context == context))
        return 0;
    if (!mapping_close(mapping))
        return error_set(error, -EIO,
                         "a segment cannot be closed, to be opened in another context");
    state_lock();
    mapping->address = NULL;
    mapping->context = context;
    mapping->ends_with_context =
        mapping->memory->device >= 0 && backing_of(mapping)->ends_with_context;
    state_unlock();
    return backing_of(mapping)->map(mapping, error);
}

static struct mapping *find_unpinned(void) {
    struct mapping *found = NULL;
    state_lock();
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link)
        if (mapping->memory->kind == MEMORY_PINNED && !mapping->custom && mapping->address &&
            mapping->state != MAPPING_CLOSING && gpu_context_has_ended(mapping->context))
            found = mapping;
    state_unlock();
    return found;
}

int mappings_pin_again(gpu_context context) {
    if (!find_unpinned())
        return 0;
    int status = 0;
    struct gpu_scope scope;
    pthread_mutex_lock(&mappings.close_lock); /* so that none is deleted */
    gpu_enter(&scope, context);
    for (struct mapping *mapping; status == 0 && (mapping = find_unpinned());) {
        status = gpu_register(mapping->address, mapping->size);
        state_lock();
        mapping->context = status ? mapping->context : context;
        state_unlock();
    }
    gpu_leave(&scope);
    pthread_mutex_unlock(&mappings.close_lock);
    return status;
}
