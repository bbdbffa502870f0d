/* Pools with swap=on, as a front of the engine of sleep. Each page or segment is one piece. */
#pragma once

#include "client/src/pool/pool.h"
#include "client/src/source/request.h"
#include "client/src/swap/swap.h"

/* Settles the options of a pool that is being opened. Returns 0, -EINVAL or -ENODEV. */
int swap_fit_options(struct options *options, const struct memory *memory, bool is_custom,
                     struct error *error);
/* Makes the request's pages pieces, if the pool has swap=on. */
int pool_swap_pages(gpucache_pool *pool, struct page_request *pages, struct error *error);

int pool_sleep(gpucache_pool *pool, struct error *error);
int pool_wake(gpucache_pool *pool, struct error *error);
/* Returns -EBUSY. */
int pool_explain_asleep(struct error *error);
/* Keeps what another process is to map in place for good. Returns 0 or -EBUSY. */
int mapping_keep_awake(const struct mapping *mapping, struct error *error);
