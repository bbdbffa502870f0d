/* Asking programs for what their own allocators have cached, which to the books is live memory.
 *
 * Only a program knows how much that is. So it is first asked to count, which costs it little, and
 * to shrink only for a request that the counts can serve. */
#pragma once

#include "daemon/broker/schedule/reclaim.h"

struct prospects shrink_prospects(const struct memory *memory, const struct waiter *asker,
                                  struct reclaim_scope scope);
/* Asks for the counts that are out of date. Returns whether the request has yet to get its first
 * from somebody. */
bool shrink_count(struct memory *memory, const struct waiter *asker, struct reclaim_scope scope);
void shrink_ask(struct memory *memory, const struct waiter *asker, struct reclaim_scope scope,
                uint64_t bytes);

/* For a trim or a lowered limit: asks each client in the scope for all, once a round. Returns
 * whether answers are to come. */
bool shrink_everything(struct memory *memory, struct reclaim_scope scope, enum cause cause);

/* For what is reported as available. The first asks for counts, and returns whether one is worth
 * waiting for. The second is what others have lately been sure of. */
bool shrink_count_for_room(const struct account *asker);
uint64_t shrink_certain(const struct account *asker, struct reclaim_scope scope);

/* Returns false if no such answer is owed. */
bool shrink_receive(struct client *client, uint64_t id, const Wire__Shrunk *answer);
void shrink_end_session(struct client *client);
