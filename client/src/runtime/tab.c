#include "client/src/runtime/tab.h"

#include <string.h>

#include "client/src/backing/mapping.h"
#include "client/src/base/background.h"
#include "client/src/base/state.h"
#include "client/src/remote/counters.h"
#include "common/bytes.h"
#include "common/clock.h"

enum { TEND_MS = 1000 };

/* Under the lock. */
static struct tab {
    struct memory *_Atomic memory;
    struct page_counters *counters; /* or NULL */
    uint64_t live, requested;
    uint64_t wanted, giving; /* before the closer takes a request up, and after */
} tabs[GPU_DEVICES_MAX];
static uint64_t due_ms = TIME_NEVER;
static void (*_Atomic tender)(int device, uint64_t wanted);

void tabs_set_tender(void (*tend)(int device, uint64_t wanted)) {
    tender = tend;
}

static void tend_by(uint64_t time_ms) {
    due_ms = min_u64(due_ms, time_ms);
    state_wake(WAKE_CLOSER);
}

void tab_open(struct memory *memory) {
    struct page_counters *counters = counters_claim(memory);
    struct tab *tab = &tabs[memory->device];
    state_lock();
    const bool is_first = !tab->memory;
    if (is_first) {
        tab->counters = counters;
        tab->memory = memory;
        tend_by(clock_ms() + TEND_MS);
    }
    state_unlock();
    if (!is_first && counters)
        counters_release(counters);
}

struct memory *tab_memory(int device) {
    return device >= 0 && device < GPU_DEVICES_MAX ? tabs[device].memory : NULL;
}

static void write_counters(const struct tab *tab) {
    if (!tab->counters)
        return;
    atomic_store_explicit(&tab->counters->live, tab->live, memory_order_relaxed);
    atomic_store_explicit(&tab->counters->requested, tab->requested, memory_order_relaxed);
    atomic_store_explicit(&tab->counters->busy, align_up(tab->live, SEGMENT_UNIT),
                          memory_order_relaxed);
    atomic_store_explicit(&tab->counters->busy_at_live, 0, memory_order_relaxed);
}

void tab_report(int device, uint64_t live, uint64_t requested) {
    state_lock();
    tabs[device].live = live;
    tabs[device].requested = requested;
    write_counters(&tabs[device]);
    state_unlock();
}

void tab_ask(const struct memory *memory, uint64_t bytes) {
    if (bytes == 0 || tab_memory(memory->device) != memory)
        return;
    state_lock();
    tabs[memory->device].wanted = bytes;
    tend_by(0);
    state_unlock();
}

uint64_t tab_owed(const struct memory *memory) {
    return tab_memory(memory->device) == memory
               ? max_u64(tabs[memory->device].wanted, tabs[memory->device].giving)
               : 0;
}

uint64_t tabs_due_ms(void) {
    return due_ms;
}

static void tend_one(struct tab *tab) {
    state_lock();
    const uint64_t wanted = tab->giving = tab->wanted;
    tab->wanted = 0;
    state_unlock();
    pthread_mutex_lock(&mappings.close_lock); /* which the exit waits for */
    if (!process_is_exiting())
        tender((int)(tab - tabs), wanted);
    pthread_mutex_unlock(&mappings.close_lock);
    state_lock();
    tab->giving = 0;
    if (wanted)
        sweeper_wake();
    state_unlock();
}

void tabs_tend(void) {
    state_lock();
    const bool is_due = due_ms != TIME_NEVER && clock_ms() >= due_ms;
    if (is_due)
        due_ms = clock_ms() + TEND_MS;
    state_unlock();
    for (struct tab *tab = tabs; is_due && tab < tabs + LENGTH(tabs); tab++)
        if (tab->memory)
            tend_one(tab);
}

void tabs_after_fork(void) {
    memset(tabs, 0, sizeof tabs);
    due_ms = TIME_NEVER;
}
