/* Blocks that the program has freed, and that work may still use. They count as idle. These
 * functions take served_lock() themselves. */
#pragma once

#include "client/shim/swap/heap.h"

/* For a block that is no longer live. It goes once its drain is over. */
void retire(struct served *block);
/* One of that size which the stream has freed, live again; or 0. */
CUdeviceptr retired_reuse(const struct heap *heap, uint64_t size, unsigned long long stream_id);
/* Releases the device's that are no longer used, and returns whether some are left which their
 * streams will let go of. */
bool retired_reap(int device, uint64_t *given);
/* The same, with the empty slabs. Returns the bytes given back. */
uint64_t served_shrink(int device);
/* Frees what ends with a context. */
void served_end_with(const struct context *context);
