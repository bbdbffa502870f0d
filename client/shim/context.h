/* The contexts that the program allocates in. Handles come back after a reset, and ids do not. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

struct context {
    CUcontext handle;
    unsigned long long id;
    int device;
};

/* A NULL handle means the current one. Returns false if there is no such live context. */
bool context_find(CUcontext handle, struct context *context);
/* The one with the lowest id from `id` on, of those that have been found. */
bool context_from(unsigned long long id, struct context *context);
bool context_has_ended(const struct context *context);
/* Forgets one of those that have been found and have ended since, or returns false. */
bool contexts_take_ended(struct context *context);
/* One of those that have been found on the device, or false. */
bool context_on(int device, struct context *context);
