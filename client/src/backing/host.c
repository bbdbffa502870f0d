/* Host memory, pinned or not: the daemon's memfd, or anonymous memory of the process's own. */
#include <errno.h>
#include <sys/mman.h>

#include "client/src/backing/backing.h"
#include "client/src/backing/descriptor.h"
#include "client/src/base/state.h"
#include "client/src/gpu/failure.h"

static int flags_of(const struct mapping *mapping) {
    return mapping->transport == WIRE__TRANSPORT__TRANSPORT_MEMFD ? MAP_SHARED
                                                                  : MAP_PRIVATE | MAP_ANONYMOUS;
}

/* Each process registers its own mapping. */
static int pin(struct mapping *mapping, struct error *error) {
    struct gpu_scope scope;
    gpu_enter(&scope, mapping->context);
    const int status = gpu_register(mapping->address, mapping->size);
    gpu_leave(&scope);
    if (status == 0)
        return 0;
    state_lock();
    munmap(mapping->address, mapping->size);
    mapping->address = NULL;
    state_unlock();
    return gpu_call_failed("cudaHostRegister", mapping->size, status, error);
}

static int map(struct mapping *mapping, struct error *error) {
    state_lock();
    mapping->address = map_unforked(NULL, mapping->size, flags_of(mapping), mapping->descriptor);
    const int cause = errno;
    descriptor_close(&mapping->descriptor);
    state_unlock();
    if (mapping->address)
        return mapping->memory->kind == MEMORY_PINNED ? pin(mapping, error) : 0;
    return descriptor_cannot_be_mapped(mapping->size, cause, error);
}

static int unmap(struct mapping *mapping) {
    const int status =
        mapping->memory->kind == MEMORY_PINNED ? gpu_unregister(mapping->address) : 0;
    return status && status != GPU_CONTEXT_ENDED ? status : munmap(mapping->address, mapping->size);
}

static int map_page(struct mapping *mapping, void *address, struct error *error) {
    state_lock();
    const bool is_mapped = map_unforked(address, mapping->size, MAP_FIXED | MAP_RESERVED, -1);
    const int cause = errno;
    state_unlock();
    return is_mapped ? 0 : descriptor_cannot_be_mapped(mapping->size, cause, error);
}

static int unmap_page(struct mapping *mapping) {
    return mmap(mapping->address, mapping->size, PROT_NONE, MAP_RESERVED | MAP_FIXED, -1, 0) ==
           MAP_FAILED;
}

const struct backing backing_host = {
    .map = map, .unmap = unmap, .map_page = map_page, .unmap_page = unmap_page};
