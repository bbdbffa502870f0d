/* Waiting for segments that are on their way back: at a trim, at the exit, and in a shortage.
 *
 * The closing is left to the closer's thread, since it may wait for any of the process's kernels.
 */
#pragma once

#include "client/src/source/request.h"

/* Waits until what is queued has been released or closed, or until then. */
void source_send_back(struct memory *memory, uint64_t deadline_ms);
/* Has what was queued, and what this process has left in the daemon's cache, go to the driver. It
 * waits for that at most trim_wait_ms, and not during a capture. */
void source_give_back(struct memory *memory, const struct options *options);
/* The process's last act: the same for all its GPU memory, live or not. */
void source_leave(void);

uint64_t source_returns(const struct memory *memory);

/* After a shortage, which came when source_returns() was `before`. If the process's own kernels
 * hold up enough memory, it waits for them. Returns one of these, or -EINTR. */
enum { RETURNS_NONE, RETURNS_AWAITED, RETURNS_JUST_MISSED };
int source_await_returns(const struct lease_request *request, uint64_t before, struct error *error);

/* After a reset, which would have freed it all: the first has the sweeper call the second, which
 * has what this process has left in the daemon's cache go to the driver. */
void source_give_back_later(struct memory *memory);
void source_give_back_if_owed(struct memory *memory);
