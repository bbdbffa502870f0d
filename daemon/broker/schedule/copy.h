/* Copies of GPU buffers, for users who may only read them.
 *
 * Whoever has a GPU allocation's descriptor can map it for writing, and can take the allocation out
 * of the descriptor for all who share it. So such a reader never gets the original's. A copy is a
 * buffer without a name, which its reader pays for, and which that user's processes share until the
 * last closes it. Until it is filled, the daemon holds both it and the original open. */
#pragma once

#include "daemon/broker/memory/buffer.h"

/* That user's copy, which may still wait for its memory; or NULL. */
struct buffer *copy_find(const struct buffer *original, const struct identity *reader);
/* Returns 0 if it has taken over the request, which waits for live memory until `wait_until_ms`; or
 * else a refusal. */
int copy_begin(struct buffer *original, struct client *reader, uint64_t request_id,
               uint64_t wait_until_ms, struct error *report);
/* Ends the daemon's own hold on those that are filled, or refused. */
void copies_settle(struct memory *memory);
