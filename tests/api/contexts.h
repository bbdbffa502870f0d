/* Contexts, for tests that use the driver as a program may. */
#pragma once

#include <cuda.h>

#include "tests/api/device.h"

/* It becomes current, on top of the one that was. */
CUcontext push_new_context(int device);
void push_context(CUcontext context);
void pop_context(void);
void destroy_context(CUcontext context);
CUcontext current_context(void);
/* That of a block of cudaMalloc's kind, or of cudaIpc's; NULL for an address that CUDA does not
 * know. */
CUcontext context_of_block(const void *block);
bool primary_is_active(int device);
