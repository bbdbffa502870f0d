#include "client/src/backing/range.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "client/src/backing/backing.h"
#include "client/src/backing/descriptor.h"
#include "common/bytes.h"

static int reserve(struct range *range, struct error *error) {
    const uint64_t size = range->reserved;
    const char *reason = NULL;
    if (range->memory->device < 0) {
        if ((range->reservation = mmap(NULL, size, PROT_NONE, MAP_RESERVED, -1, 0)) == MAP_FAILED)
            reason = strerror(errno);
    } else {
        struct gpu_scope scope;
        gpu_enter(&scope, range->memory->device);
        const int status = gpu_reserve(&range->reservation, size, range->memory->device);
        gpu_leave(&scope);
        reason = status ? gpu_error_text(status) : NULL;
    }
    return reason ? error_set(error, -ENOMEM,
                              "policy=paged cannot reserve %s of addresses: %s; check ulimit -v, "
                              "or use policy=pool",
                              BYTES(size), reason)
                  : 0;
}

struct range *range_new(struct memory *memory, uint64_t size, uint64_t page_size,
                        struct error *error) {
    struct range *range = calloc(1, sizeof *range + size / page_size * sizeof range->pages[0]);
    if (!range) {
        out_of_host_memory(error);
        return NULL;
    }
    range->memory = memory;
    range->size = size;
    range->page_size = page_size;
    range->references = 1;
    const uint64_t alignment = page_size & (page_size - 1) ? SEGMENT_UNIT : page_size;
    range->reserved = size + alignment;
    if (reserve(range, error) < 0) {
        free(range);
        return NULL;
    }
    range->address = align_up((uintptr_t)range->reservation, alignment);
    return range;
}

void range_drop(struct range *range) {
    if (--range->references > 0)
        return;
    const uint64_t size = range->reserved;
    if (range->memory->device < 0) {
        munmap(range->reservation, size);
    } else {
        struct gpu_scope scope;
        gpu_enter(&scope, range->memory->device);
        gpu_free_addresses(range->reservation, size);
        gpu_leave(&scope);
    }
    free(range);
}

int range_place(struct mapping *mapping, struct range *range, uintptr_t address,
                struct error *error) {
    struct range_page *page = range_page(range, address);
    assert(page->state == PAGE_ABSENT && mapping->size == range->page_size);
    const int r = backing_of(mapping)->map_page(mapping, (void *)address, error);
    mapping_set_address(mapping, r == 0 ? (void *)address : NULL);
    if (r < 0)
        return r;
    mapping->range = range;
    range->references++;
    page->mapping = mapping;
    page->state = PAGE_RESIDENT;
    return 0;
}

int range_vacate(struct mapping *mapping) {
    struct range *range = mapping->range;
    struct range_page *page = range_page(range, (uintptr_t)mapping->address);
    assert(page->state != PAGE_ABSENT && page->mapping == mapping);
    const int status = backing_of(mapping)->unmap_page(mapping);
    if (status != 0)
        return status;
    mapping_set_address(mapping, NULL);
    mapping->range = NULL;
    page->mapping = NULL;
    page->state = PAGE_ABSENT;
    range_drop(range);
    return 0;
}
