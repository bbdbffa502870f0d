/* Who may pass the first request that waits for live memory.
 *
 * Whoever held memory when it arrived may, since it may need a little more to finish, and so to
 * free what that request waits for. Later ones may while all that they hold leaves it enough, so
 * that it is served once the earlier ones have ended. A process draws a ticket when it begins to
 * hold memory, or takes its job's, and that tells which of the two it is. */
#pragma once

#include "daemon/broker/core/books.h"

/* For a request that is about to get its memory. */
void passing_note_holder(struct waiter *waiter);
bool passing_is_free(const struct account *account, const struct waiter *first);
/* What all who came after `first` may hold together, and what they do. */
uint64_t passing_allowance(const struct waiter *first);
uint64_t passing_held(const struct waiter *first);
/* What the client could take without keeping a waiting request from its memory; or UINT64_MAX. */
uint64_t passing_room(const struct account *account);
