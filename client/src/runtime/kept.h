/* Telling a new session what this process still has open. */
#pragma once

#include <stdint.h>

/* With send_lock held. */
void kept_send(uint64_t session);
