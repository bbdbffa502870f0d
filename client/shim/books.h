/* What the program has in use on each GPU, and what each allocation is charged. */
#pragma once

#include "client/shim/meter.h"

/* It guards all of the shim's tables, and is never held across a call of the driver or a message.
 */
void books_lock(void);
void books_unlock(void);

/* Adds to the device's live bytes, or with a `sign` of -1 subtracts. */
void books_count(int device, int sign, uint64_t live, uint64_t requested);
uint64_t books_live(int device);

struct charge {
    int device;
    uint64_t size;       /* as asked for */
    struct grant *grant; /* its own, or NULL if it is on a meter */
    struct meter *meter;
};

/* Whether a request can be charged. The driver answers all others itself. */
bool size_is_chargeable(uint64_t size);
/* Charges the bytes as live and makes the call, or neither. With a NULL `meter` a large allocation
 * gets a grant of its own, and a small one goes on the device's meter. */
CUresult charge_take(struct charge *charge, int device, uint64_t size, struct meter *meter,
                     const struct call *call);
uint64_t charge_bytes(const struct charge *charge);
/* One that is not live stays charged, and counts as idle. */
void charge_set_live(const struct charge *charge, bool is_live);
/* For one that is not live, once the driver has its memory back. */
void charge_end(const struct charge *charge);

/* Ends the grants that the device's small allocations no longer need, and returns their bytes. */
uint64_t books_shrink(int device);
