/* What a pool asks of the source: one segment or page. */
#pragma once

#include "client/src/backing/open.h"
#include "client/src/base/deadline.h"
#include "client/src/heap/sizing.h"

/* One of a block's pages, and where it goes. */
struct page_request {
    struct range *range;
    uintptr_t address;
    uint64_t following; /* bytes of pages still to come */
    bool is_continued;  /* it is not the first */
};

struct lease_request {
    struct memory *memory;
    struct custom_source *custom;
    gpu_context context; /* to open it in; none for host memory */
    enum daemon_mode mode;
    enum transport transport;
    struct lease_sizes sizes;
    const struct page_request *page; /* or NULL */
    struct deadline *deadline;
    bool only_if_spare; /* it takes nothing of this process's, and waits for no kernel */
    bool may_wait;  /* it does not wait for memory, but another request that does follows a shortage
                     */
    bool was_local; /* set by source_obtain() */
};

static inline uint64_t request_wait_ms(const struct lease_request *request) {
    return request->may_wait ? 0 : deadline_left_ms(request->deadline);
}

/* Whether a failure can end when memory is freed. */
static inline bool is_shortage(int code) {
    return code == -ENOMEM || code == -EDQUOT;
}

/* For the process's own kernels, where there is no daemon to say or a capture may be in the way. */
enum { KERNEL_WAIT_MS = 5000 };

/* Opens what has come for the request, as a segment or as its page. Returns 0, -ENOMEM or -EIO. */
static inline int request_open_mapping(const struct lease_request *request, struct mapping *mapping,
                                       struct error *error) {
    return request->page
               ? mapping_open_page(mapping, request->page->range, request->page->address, error)
               : mapping_open(mapping, request->context, error);
}
