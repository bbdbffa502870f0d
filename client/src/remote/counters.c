#include "client/src/remote/counters.h"

#include <sys/mman.h>

#include "client/src/base/state.h"
#include "client/src/remote/connection.h"

/* The rest are kept for summaries, one for each memory. */
enum { ARENA_COUNTERS_MAX = PAGE_COUNTERS_MAX - MEMORIES_MAX };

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

static void label(struct page_counters *counters, const struct memory *memory) {
    const uint32_t used = (uint32_t)(counters - connection.page->counters) + 1;
    atomic_store(&counters->memory, (uint32_t)(memory->index + 1));
    if (atomic_load(&connection.page->counters_used) < used)
        atomic_store(&connection.page->counters_used, used);
}

void counters_label(struct page_counters *counters, struct memory *memory) {
    state_lock();
    label(counters, memory);
    state_unlock();
}

struct page_counters *counters_claim(struct memory *memory) {
    struct page_counters *counters = NULL;
    struct error ignored; /* the arena then goes into the summary */
    state_lock();
    for (size_t i = 0; i < ARENA_COUNTERS_MAX && !counters && counters_prepare_page(&ignored) == 0;
         i++) {
        if (!connection.counters_taken[i]) {
            connection.counters_taken[i] = true;
            counters = &connection.page->counters[i];
        }
    }
    connection.has_summary |= !counters;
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

/* ---- Summaries ---- */

static void publish_summary(unsigned number) {
    const struct page_figures *sum = &connection.summaries[number];
    if (!connection.page)
        return;
    struct page_counters *counters = &connection.page->counters[ARENA_COUNTERS_MAX + number];
    atomic_store(&counters->live, sum->live);
    atomic_store(&counters->requested, sum->requested);
    atomic_store(&counters->busy, sum->busy);
    label(counters, connection.memories[number]);
}

void counters_change_summary(const struct memory *memory, struct page_figures from,
                             struct page_figures to) {
    state_lock();
    for (unsigned i = 0; i < connection.memory_count; i++) {
        if (connection.memories[i] != memory)
            continue;
        connection.summaries[i].live += to.live - from.live;
        connection.summaries[i].requested += to.requested - from.requested;
        connection.summaries[i].busy += to.busy - from.busy;
        publish_summary(i);
    }
    state_unlock();
}

bool counters_have_run_out(void) {
    state_lock();
    const bool has = connection.has_summary;
    state_unlock();
    return has;
}

void counters_publish_summaries(void) {
    state_lock();
    for (unsigned i = 0; connection.has_summary && i < connection.memory_count; i++)
        publish_summary(i);
    state_unlock();
}
