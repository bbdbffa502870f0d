/* Grants that many allocations share, so that most of them cost no message. */
#pragma once

#include "client/shim/grant.h"

/* Under the books' lock, which these functions take. */
struct meter {
    int device;
    uint64_t used, granted;
    struct list grants;
};

void meter_init(struct meter *meter, int device);
/* Adds to what is used, and makes the call. Like grant_take(), it adds nothing if that fails. */
CUresult meter_add(struct meter *meter, uint64_t bytes, const struct call *call);
void meter_subtract(struct meter *meter, uint64_t bytes);
/* For memory that the driver has taken already. Returns whether that much is granted now. */
bool meter_cover(struct meter *meter, uint64_t bytes, enum urgency urgency);
/* Ends the grants beyond what is used, or beyond `kept` if that is more. Returns their bytes. */
uint64_t meter_shrink(struct meter *meter, uint64_t kept);
