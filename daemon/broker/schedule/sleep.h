/* Who is put to sleep for a request, and when.
 *
 * First go pools that their programs have put to sleep, then idle programs, then those that wait
 * for memory themselves, and last busy ones; among equals the lowest priority, and then the longest
 * idle. The last two only once their turn is over. None sleeps for a lower priority, unless that
 * has aged, nor gives what is reserved for it. */
#pragma once

#include "daemon/broker/schedule/reclaim.h"

struct prospects sleep_prospects(const struct memory *memory, const struct waiter *asker,
                                 struct reclaim_scope scope);
void sleep_ask(struct memory *memory, const struct waiter *asker, struct reclaim_scope scope,
               uint64_t bytes);
/* What cannot sleep for it yet, and could once turns have ended. */
uint64_t sleep_later(const struct waiter *asker, struct reclaim_scope scope);
/* What the others could put to sleep for the account, now or in their turn. */
uint64_t sleep_yield(const struct account *account);
