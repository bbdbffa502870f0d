#pragma once

#include "client/shim/swap/heap.h"

/* As heap_allocate(), but the process's own retired blocks go before anybody sleeps. */
CUresult serve(struct heap *heap, uint64_t size, CUdeviceptr *address);
/* For a free: the live block that begins at the address, which is then no longer live. Otherwise
 * NULL, and whether the address is in a block all the same. */
struct served *take_for_free(CUdeviceptr address, bool *is_served);
