#include "client/src/remote/counters.h"

#include <sys/mman.h>

#include "client/src/base/state.h"
#include "client/src/remote/connection.h"

int counters_prepare_page(struct error *error) {
    DEBUG_ASSERT(state_is_locked());
    if (connection.page)
        return 0;
    void *page = mmap(NULL, sizeof *connection.page, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return out_of_host_memory(error);
    connection.page = page;
    return 0;
}

void counters_label(struct page_counters *counters, struct memory *memory) {
    state_lock();
    const uint32_t used = (uint32_t)(counters - connection.page->counters) + 1;
    atomic_store(&counters->memory, (uint32_t)(memory->index + 1));
    if (atomic_load(&connection.page->counters_used) < used)
        atomic_store(&connection.page->counters_used, used);
    state_unlock();
}

struct page_counters *counters_claim(struct memory *memory) {
    struct page_counters *counters = NULL;
    struct error ignored; /* without counters the daemon only asks us in vain */
    state_lock();
    for (size_t i = 0; i < PAGE_COUNTERS_MAX && !counters && counters_prepare_page(&ignored) == 0;
         i++) {
        if (!connection.counters_taken[i]) {
            connection.counters_taken[i] = true;
            counters = &connection.page->counters[i];
        }
    }
    state_unlock();
    if (counters)
        counters_label(counters, memory);
    return counters;
}

void counters_release(struct page_counters *counters) {
    state_lock();
    atomic_store(&counters->memory, 0);
    connection.counters_taken[counters - connection.page->counters] = false;
    state_unlock();
}
