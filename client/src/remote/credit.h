/* What a process under a limit may hold while it has no daemon. All need the lock. */
#pragma once

#include "client/src/remote/connection.h"

void credits_take(const Wire__Credits *credits);
/* When a session ends: whatever it holds then stays its own. */
void credits_note_loss(void);
/* Whether it may allocate that much more by itself. Returns 0 or -EDQUOT. */
int credit_check(const struct memory *memory, uint64_t bytes, struct error *error);
