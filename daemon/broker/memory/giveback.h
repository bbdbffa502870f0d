/* What a program trims, closes or leaves by exiting would be free without gpucache, so it goes to
 * the driver and not to the cache. Such a segment is unwanted: only a request that is gathering
 * memory just then may still have it. */
#pragma once

#include "daemon/broker/core/books.h"

/* The segment is leaving its holder, or with NULL has never had one. */
void segment_note_left(struct segment *segment, struct account *holder, bool for_driver);
int give_back_request(struct account *account, uint64_t request_id, const Wire__GiveBack *request);
/* The session has ended. */
void give_back_cancel(const struct account *account);
/* Its process has ended, or is about to. */
void account_abandon(struct account *account);
void give_backs_advance(struct memory *memory);
