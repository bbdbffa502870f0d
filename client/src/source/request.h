/* What a pool asks of the source: one segment, or all of a block's pages. */
#pragma once

#include <errno.h>

#include "client/src/backing/open.h"
#include "client/src/backing/range.h"
#include "client/src/base/deadline.h"
#include "client/src/heap/sizing.h"

/* The first absent pages of a range from `address` on, for as many bytes as the request has. */
struct page_request {
    struct range *range;
    uintptr_t address;
    const struct backing *backing; /* NULL for the usual one */
    void *owner;                   /* for that */
};

/* For a lease that only counts: the caller gets the memory itself, and the mapping has no address.
 */
struct claim {
    int (*run)(void *context); /* NULL if it has it already. Returns 0, -ENOMEM or -EIO. */
    void *context;
};

struct lease_request {
    struct memory *memory;
    struct custom_source *custom;
    gpu_context context; /* to open it in; none for host memory */
    enum daemon_mode mode;
    enum transport transport;
    struct lease_sizes sizes;
    const struct page_request *pages; /* or NULL */
    const struct claim *claim;        /* or NULL */
    struct deadline *deadline;
    bool only_if_spare; /* it takes nothing of this process's, and waits for no kernel */
    bool may_wait; /* it does not wait for memory, but another request that does follows a shortage
                    */
    bool can_make_room;  /* it tries that first if a limit is in the way and there is no daemon */
    uint64_t wake_bytes; /* as in the message Lease */
    bool waits_for_sleep;
    bool was_local; /* set by source_obtain() */
};

static inline uint64_t request_wait_ms(const struct lease_request *request) {
    return request->may_wait ? 0 : deadline_left_ms(request->deadline);
}

/* Gives a new segment its memory. */
static inline int request_open(const struct lease_request *request, struct mapping *mapping,
                               struct error *error) {
    if (!request->claim)
        return mapping_open(mapping, request->context, error);
    const int r = request->claim->run ? request->claim->run(request->claim->context) : 0;
    return r < 0 ? error_set(error, r, "the driver refuses it") : 0;
}

/* Whether a failure can end when memory is freed. */
static inline bool is_shortage(int code) {
    return code == -ENOMEM || code == -EDQUOT;
}

/* For the process's own kernels, where there is no daemon to say or a capture may be in the way. */
enum { KERNEL_WAIT_MS = 5000 };

static inline uint64_t request_page_count(const struct lease_request *request) {
    return request->pages ? request->sizes.least / request->pages->range->page_size : 0;
}
