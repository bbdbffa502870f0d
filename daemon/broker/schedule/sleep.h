/* Who is put to sleep for a request, and when.
 *
 * First go pools that their programs have put to sleep, then idle programs, then those that wait
 * for memory themselves, and last busy ones; among equals the lowest priority, and then the longest
 * idle. The last two only once their turn is over. None sleeps for a lower priority, unless that
 * has aged, nor gives what is reserved for it. One that has refused goes after all that have not.
 */
#pragma once

#include "daemon/broker/schedule/reclaim.h"

struct prospects sleep_prospects(const struct memory *memory, const struct waiter *asker,
                                 struct reclaim_scope scope);
void sleep_ask(struct memory *memory, const struct waiter *asker, struct reclaim_scope scope,
               uint64_t bytes);
/* What is worth waiting for, which leaves out a process that is stuck. */
struct sleep_outlook {
    bool is_coming, has_stuck;
    uint64_t later; /* cannot sleep for it yet, and could once turns have ended */
};
struct sleep_outlook sleep_outlook(const struct waiter *asker, struct reclaim_scope scope);
/* What the others could put to sleep for the account, now or in their turn. */
uint64_t sleep_yield(const struct account *account);
