/* Segments on their way back. One whose fences have completed is released at once. One that the GPU
 * still uses waits here, unless it came by cudaIpc and a slot is free: then it is released behind
 * the slot's event. One that the process allocated itself is freed. */
#pragma once

#include "client/src/backing/mapping.h"

/* Queues a segment that has left its heap, and takes over the set. */
void source_hand_back(struct mapping *mapping, struct fence_set *fences);
/* Queues one that still had live blocks. It is closed, so it can harm no later holder. */
void source_abandon(struct mapping *mapping);
/* Releases what can be released now, and queues for closing what can be closed. */
void source_flush(struct memory *memory, bool use_slots);
bool source_has_handbacks(const struct memory *memory);
/* Flushes and closes on the caller's thread until nothing is left or the time is up. */
void source_finish(struct memory *memory, uint64_t deadline_ms);
/* Waits until the functions have all their segments back, and frees `custom`. What the GPU still
 * uses at the deadline is leaked. */
void source_close_custom(struct memory *memory, struct custom_source *custom, uint64_t deadline_ms);
