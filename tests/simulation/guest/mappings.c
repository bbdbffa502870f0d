/* Mappings of host memory, and of the shared page. */
#include "tests/simulation/guest/guest.h"

#include <string.h>
#include <sys/mman.h>

/* Stands for the session's page until it is moved into place. */
static struct page unplaced_page;

static void *map_page(int descriptor) {
    if (descriptor < 0)
        return space_map_page(own_space(), -1);
    EXPECT(space_file(own_space(), descriptor)->kind == FILE_PAGE);
    return &unplaced_page;
}

void *mremap(void *from, size_t size, size_t new_size, int flags, ...) {
    EXPECT(from == &unplaced_page && own_space()->page);
    struct page *page = space_map_page(own_space(), world.running->page_descriptor);
    memcpy(page->counters, unplaced_page.counters, sizeof page->counters);
    memset(unplaced_page.counters, 0, sizeof page->counters);
    return page;
}

void *mmap(void *wanted, size_t size, int protection, int flags, int descriptor, off_t offset) {
    if (size == sizeof(struct page))
        return map_page(descriptor);
    if (descriptor < 0 && !(flags & MAP_ANONYMOUS)) {
        errno = EBADF;
        return MAP_FAILED;
    }
    const uintptr_t address =
        flags & MAP_FIXED ? (uintptr_t)wanted : space_reserve(own_space(), size);
    space_unmap(own_space(), address, size);
    if (protection == PROT_NONE)
        return (void *)address;
    struct chunk *chunk = descriptor < 0 ? chunk_new(HOST, size, world.running)
                                         : space_file(own_space(), descriptor)->chunk;
    EXPECT(chunk && chunk->memory >= HOST && chunk->size == size && offset == 0);
    space_map(own_space(), address, chunk, VIEW_MAPPED);
    return (void *)address;
}

int munmap(void *address, size_t size) {
    space_unmap(own_space(), (uintptr_t)address, size);
    space_unreserve(own_space(), (uintptr_t)address, size);
    return 0;
}

/* Only the copies of sleeping memory want huge pages. */
int madvise(void *address, size_t size, int advice) {
    if (advice == MADV_HUGEPAGE)
        space_make_real((uintptr_t)address, size);
    return 0;
}
