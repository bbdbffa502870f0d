/* The driver's virtual memory management: handles to memory, and their mappings.
 *
 * A handle is a mapping of the allocation's file, and an exported descriptor is that file. Each
 * keeps the memory taken through vram_hold(). Neither belongs to a context. */
#pragma once

#include "api.h"

enum { VMM_GRANULE = 2 << 20 };

struct vmm_handle {
    uint64_t id; /* what the caller sees; never reused */
    int device;
    struct ref allocation;
    char *bytes;
    size_t size;
    bool is_exportable, is_rdma_capable;
    unsigned references, mappings;
    struct vmm_handle *next;
};

/* NULL, and a violation, if the caller has released it. */
struct vmm_handle *vmm_handle_find(uint64_t id);
/* Takes back one of its mappings. */
void vmm_handle_unmapped(uint64_t id);
unsigned vmm_handles_alive(void);
unsigned vmm_reservations_alive(void);
