/* The kinds of memory behind a mapping, one to a file. No other layer asks how a kind is opened or
 * closed. */
#pragma once

#include "client/src/backing/mapping.h"

struct backing {
    /* Sets the mapping's address. Returns 0, -ENOMEM or -EIO. */
    int (*map)(struct mapping *mapping, struct error *error);
    /* In a scope, unless it is plain host memory. Nonzero if the memory stays, which
     * GPU_CONTEXT_ENDED does not mean. */
    int (*unmap)(struct mapping *mapping);
    /* The same for a page, whose addresses stay reserved; NULL if the kind has no pages. */
    int (*map_page)(struct mapping *mapping, void *address, struct error *error);
    int (*unmap_page)(struct mapping *mapping);
    /* It can be released before the GPU is done with it, behind a slot's event. */
    bool has_slots;
    /* A segment is mapped for one context, and goes with it. A page never does. */
    bool ends_with_context;
};

extern const struct backing backing_ipc, backing_vmm, backing_device, backing_host, backing_custom;

const struct backing *backing_of(const struct mapping *mapping);
