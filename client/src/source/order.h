/* What a pool asks of the source: one segment or page. */
#pragma once

#include "client/src/backing/open.h"
#include "client/src/base/patience.h"
#include "client/src/heap/shape.h"

/* One of a block's pages, and where it goes. */
struct page_order {
    struct range *range;
    uintptr_t address;
    uint64_t following; /* bytes of pages still to come */
    bool is_continued;  /* it is not the first */
};

struct order {
    struct memory *memory;
    struct custom_source *custom;
    enum daemon_mode mode;
    enum transport transport;
    struct lease_sizes sizes;
    const struct page_order *page; /* or NULL */
    struct patience *patience;
    bool only_if_spare; /* it takes nothing of this process's, and waits for no kernel */
    bool may_wait; /* it does not wait for memory, but another order that does follows a shortage */
    bool was_local; /* set by source_obtain() */
};

static inline uint64_t order_wait_ms(const struct order *order) {
    return order->may_wait ? 0 : patience_left_ms(order->patience);
}

/* Whether a failure can end when memory is freed. */
static inline bool is_shortage(int code) {
    return code == -ENOMEM || code == -EDQUOT;
}

/* For the process's own kernels, where there is no daemon to say or a capture may be in the way. */
enum { KERNEL_WAIT_MS = 5000 };

/* Opens what has come for the order, as a segment or as its page. Returns 0, -ENOMEM or -EIO. */
static inline int order_open(const struct order *order, struct mapping *mapping,
                             struct error *error) {
    return order->page ? mapping_open_page(mapping, order->page->range, order->page->address, error)
                       : mapping_open(mapping, error);
}
