/* Asking the daemon how much room there is, and to make some. */
#pragma once

#include "client/src/backing/memory.h"
#include "common/options.h"

/* Returns -ENOTCONN if no daemon serves the memory. `with_context` has the daemon make its context
 * first, so that the driver no longer counts that memory as free. */
int source_ask_for_room(const struct memory *memory, enum daemon_mode mode, bool with_context,
                        Wire__Room *room, struct error *error);
/* The same for a GPU that CUDA has not been asked about, by its name in NVML. */
int source_ask_for_room_by_uuid(const char *uuid, bool waits_for_sleep, Wire__Room *room,
                                struct error *error);
/* The part of it that a GPU's driver could supply too. */
uint64_t room_on_device(const struct memory *memory, const Wire__Room *room);
/* Sends a GiveBack, and waits for its answer. */
void give_back_cached(const struct memory *memory, uint64_t wait_ms, bool is_last);
/* No mapping is closed during a capture, so the daemon cannot then turn the segments that this
 * process has released into ones of another size. Where they may be needed, this has them freed. */
void source_make_room_for_capture(int device);
