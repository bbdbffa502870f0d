/* Getting a piece its memory, with the daemon's leave. */
#pragma once

#include "client/src/source/request.h"
#include "client/src/swap/swap.h"

struct allocation {
    struct gpu_properties properties;
    bool is_in_scope; /* the caller is, on that GPU */
    int status;       /* the driver's last word */
    gpu_handle handle;
    struct mapping *lease;
};

/* Without the engine's lock. Of `request` it takes the memory, the mode, the deadline and the ways
 * of waiting. With no daemon it waits for the driver until the deadline. */
int allocation_obtain(struct allocation *allocation, uint64_t size, struct lease_request request,
                      struct error *error);
void allocation_give_back(const struct allocation *allocation);
