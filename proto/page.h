/* The page that a client shares with the daemon. The client writes it and the daemon only reads it,
 * as a hint: nothing in it is trusted beyond the client's own trust domain. */
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* One writer each, and a cache line each, so that threads do not disturb one another. */
struct page_counters {
    alignas(64) _Atomic uint64_t live;
    _Atomic uint64_t requested;
    /* Bytes in the daemon's segments that have a live block. All else that the client holds counts
     * as idle, so a segment on its way back is never mistaken for one in use. */
    _Atomic uint64_t busy;
    _Atomic uint32_t memory; /* 1 + the memory's position, or 0 if unused */
    /* 0; or in an arena with pages, which a hit does not count, 1 + what `live` was when `busy`
     * was last right. While they differ, `live` stands in for `busy`. */
    _Atomic uint64_t busy_at_live;
};

struct page_figures {
    uint64_t live, requested, busy;
};

static inline struct page_figures page_counters_read(const struct page_counters *counters) {
    const uint64_t live = atomic_load_explicit(&counters->live, memory_order_relaxed),
                   busy_at = atomic_load_explicit(&counters->busy_at_live, memory_order_relaxed);
    return (struct page_figures){
        .live = live,
        .requested = atomic_load_explicit(&counters->requested, memory_order_relaxed),
        .busy = busy_at && busy_at - 1 != live
                    ? live
                    : atomic_load_explicit(&counters->busy, memory_order_relaxed)};
}

enum { PAGE_COUNTERS_MAX = 1023, PAGE_TICK_MS = 100 };

struct page {
    /* Robust, and held by a thread of the client for as long as the process lives. Linux flags it
     * before it closes a dying process's files, which is before a pidfd signals. */
    pthread_mutex_t life;
    _Atomic uint32_t counters_used;
    _Atomic uint32_t is_exiting; /* set in exit(), so that a death by a signal can be told apart */
    /* When the process last used gpucache, in ticks after this session's hello; so the two sides
     * need no common clock, which a time namespace would deny them. */
    _Atomic int32_t used_ticks;
    /* Rises whenever the client has read its socket, which no capture or kernel keeps it from. */
    _Atomic uint32_t reads;
    struct page_counters counters[PAGE_COUNTERS_MAX];
};
_Static_assert(sizeof(struct page) == 65536, "the layout is part of the protocol");

static inline uint32_t page_life_word(const struct page *page) {
    return (uint32_t)__atomic_load_n(&page->life.__data.__lock, __ATOMIC_SEQ_CST);
}

static inline bool page_owner_died(const struct page *page) {
    return page_life_word(page) & FUTEX_OWNER_DIED;
}

static inline bool page_owner_lives(const struct page *page) {
    const uint32_t word = page_life_word(page);
    return (word & FUTEX_TID_MASK) && !(word & FUTEX_OWNER_DIED);
}
