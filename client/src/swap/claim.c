#include "client/src/swap/claim.h"

#include "client/src/gpu/failure.h"
#include "client/src/source/closing.h"
#include "client/src/source/obtain.h"

struct creation {
    struct allocation *allocation;
    int device;
    uint64_t size;
};

static int create(void *context) {
    const struct creation *creation = context;
    struct allocation *allocation = creation->allocation;
    struct gpu_scope scope;
    const bool must_enter = !allocation->is_in_scope;
    if (must_enter)
        gpu_enter(&scope, creation->device);
    allocation->status =
        gpu_handle_create(&allocation->handle, creation->size, &allocation->properties);
    if (must_enter)
        gpu_leave(&scope);
    return allocation->status == 0 ? 0 : allocation->status == GPU_OUT_OF_MEMORY ? -ENOMEM : -EIO;
}

int allocation_obtain(struct allocation *allocation, uint64_t size, struct lease_request request,
                      struct error *error) {
    request.context = GPU_NO_CONTEXT;
    request.transport = TRANSPORT_LOCAL;
    request.sizes = (struct lease_sizes){size, size};
    request.claim =
        &(struct claim){create, &(struct creation){allocation, request.memory->device, size}};
    int r;
    while ((r = source_obtain(&request, &allocation->lease, error)) == -ENOMEM &&
           request.was_local && !request.only_if_spare && request_wait_ms(&request) > 0)
        if (deadline_pause(request.deadline, error) < 0)
            return -EINTR;
    return r < 0 && allocation->status && (r == -EIO || request.was_local)
               ? gpu_call_failed("cuMemCreate", size, allocation->status, error)
               : r;
}

void allocation_give_back(const struct allocation *allocation) {
    struct gpu_scope scope;
    gpu_enter(&scope, allocation->lease->memory->device);
    gpu_handle_release(allocation->handle);
    gpu_leave(&scope);
    mapping_discard(allocation->lease);
}
