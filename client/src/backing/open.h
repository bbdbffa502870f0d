/* Opening and closing a mapping, of whatever kind. */
#pragma once

#include "client/src/backing/mapping.h"

/* Returns 0, -ENOMEM or -EIO. */
int mapping_open(struct mapping *mapping, gpu_context context, struct error *error);
/* Returns false if the daemon must not be told that it is closed. */
bool mapping_close(struct mapping *mapping);

/* Pinned memory is the process's own, and outlives the context that registered it. This registers
 * it in another. Returns 0 or a CUDA error. */
int mappings_pin_again(gpu_context context);
