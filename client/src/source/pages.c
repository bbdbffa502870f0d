#include "client/src/source/pages.h"

#include "client/src/source/closing.h"
#include "client/src/source/handback.h"
#include "common/bytes.h"

/* No kernel has seen it. */
static void take_back(struct mapping *page) {
    struct range *range = page->range;
    struct range_page *place = range ? range_page(range, (uintptr_t)page->address) : NULL;
    if (!range || range_vacate(page) == 0) {
        mapping_discard(page);
        return;
    }
    place->state = PAGE_LEAVING;
    source_hand_back(page, &(struct fence_set){0});
}

int pages_open(const struct lease_request *request, struct mapping *first, struct error *error) {
    struct range *range = request->pages->range;
    uintptr_t address = request->pages->address;
    int r = first->size == range->page_size
                ? 0
                : error_set(error, -EIO, "the daemon's grant has the wrong size");
    /* Or it would take all that the driver has before it failed, and fail others meanwhile. */
    if (r == 0 && request->memory->device >= 0 && request_page_count(request) > 1 &&
        memory_driver_free(request->memory) < request->sizes.least)
        r = error_set(error, -ENOMEM, "the driver has no room for pages of %s",
                      BYTES(request->sizes.least));
    struct mapping *next = first;
    for (uint64_t left = request_page_count(request); left > 0 && r == 0; left--) {
        while (range_page(range, address)->state != PAGE_ABSENT)
            address += range->page_size;
        next->backing = request->pages->backing;
        next->owner = request->pages->owner;
        r = range_place(next, range, address, error);
        next = CONTAINER_OF(next->queue_link.next, struct mapping, queue_link);
    }
    for (struct mapping *page; (page = LIST_POP(&first->queue_link, struct mapping, queue_link));)
        if (r < 0)
            take_back(page);
    if (r < 0)
        take_back(first);
    return r;
}
