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

static void write_figures(struct page_counters *counters, const struct page_figures *figures) {
    atomic_store(&counters->live, figures->live);
    atomic_store(&counters->requested, figures->requested);
    atomic_store(&counters->busy, figures->busy);
}

static void publish_summary(unsigned number) {
    if (!connection.page)
        return;
    struct page_counters *counters = &connection.page->counters[ARENA_COUNTERS_MAX + number];
    write_figures(counters, &connection.summaries[number]);
    label(counters, connection.memories[number]);
}

void counters_copy_to(struct page *page) {
    DEBUG_ASSERT(state_is_locked());
    for (size_t i = 0; i < ARENA_COUNTERS_MAX; i++) {
        if (!connection.counted[i])
            continue;
        const struct page_figures figures = page_counters_read(&connection.page->counters[i]);
        write_figures(&page->counters[i], &figures);
    }
}

void counters_label_all(void) {
    DEBUG_ASSERT(state_is_locked());
    for (size_t i = 0; i < ARENA_COUNTERS_MAX; i++)
        if (connection.counted[i])
            label(&connection.page->counters[i], connection.counted[i]);
    for (unsigned i = 0; connection.has_summary && i < connection.memory_count; i++)
        publish_summary(i);
}

struct page_counters *counters_claim(struct memory *memory) {
    struct page_counters *counters = NULL;
    struct error ignored; /* the arena then goes into the summary */
    state_lock();
    for (size_t i = 0; i < ARENA_COUNTERS_MAX && !counters && counters_prepare_page(&ignored) == 0;
         i++) {
        if (!connection.counted[i]) {
            connection.counted[i] = memory;
            counters = &connection.page->counters[i];
            label(counters, memory);
        }
    }
    connection.has_summary |= !counters;
    state_unlock();
    return counters;
}

void counters_release(struct page_counters *counters) {
    state_lock();
    atomic_store(&counters->memory, 0);
    connection.counted[counters - connection.page->counters] = NULL;
    state_unlock();
}

/* ---- Summaries ---- */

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
