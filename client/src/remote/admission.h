/* Showing the daemon, once in a session, that this process may open a GPU that it uses. */
#pragma once

#include "client/src/backing/memory.h"

/* The first needs the lock, and the last send_lock. */
bool admission_is_needed(const struct memory *memory);
void admission_seek(uint64_t session, const struct memory *memory);
void admission_seek_locked(uint64_t session, const struct memory *memory);
