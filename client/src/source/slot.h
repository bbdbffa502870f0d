/* Slots: the daemon's IPC events, behind which a segment is released while the GPU still uses it.
 * Apart from `busy` and `session` they are under flush_lock. */
#pragma once

#include "client/src/backing/memory.h"
#include "client/src/base/fence.h"

/* A free slot's number, or 0. Each has its own stream, so one long kernel delays no other release.
 */
unsigned slot_find(struct memory *memory, uint64_t session);
/* The record returns before the release is sent: an event that was never recorded reads as
 * complete. */
bool slot_record(const struct slot *slot, const struct fence_set *fences);
