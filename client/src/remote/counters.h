/* The arenas' counters, in the page that the process shares with the daemon. */
#pragma once

#include "client/src/backing/memory.h"
#include "proto/page.h"

/* With the lock held: makes the page, unless it is there. */
int counters_prepare_page(struct error *error);
/* A place for an arena's counters in the shared page, or NULL. */
struct page_counters *counters_claim(struct memory *memory);
void counters_release(struct page_counters *counters);
/* After a new session has begun: says again which memory the counters are about. */
void counters_label(struct page_counters *counters, struct memory *memory);

/* Arenas that get no place share their memory's summary. This changes one's part of it. */
void counters_change_summary(const struct memory *memory, struct page_figures from,
                             struct page_figures to);
bool counters_have_run_out(void);
/* After a new session has begun. */
void counters_publish_summaries(void);
