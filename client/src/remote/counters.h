/* The arenas' counters, in the page that the process shares with the daemon. */
#pragma once

#include "client/src/backing/memory.h"
#include "proto/page.h"

/* With the lock held: makes the page, unless it is there. */
int counters_prepare_page(struct error *error);
/* A place for an arena's counters in the shared page, or NULL. */
struct page_counters *counters_claim(struct memory *memory);
void counters_release(struct page_counters *counters);
/* With the lock held, as a session begins, so that its daemon never takes live memory for idle. The
 * first fills the new page, and the second says which of that daemon's memories each is about. A
 * hit may outdate the copy, so the sweeper then writes all counters again. */
void counters_copy_to(struct page *page);
void counters_label_all(void);

/* Arenas that get no place share their memory's summary. This changes one's part of it. */
void counters_change_summary(const struct memory *memory, struct page_figures from,
                             struct page_figures to);
bool counters_have_run_out(void);
