/* The books as others see them: totals for all, and details for their owners. */
#pragma once

#include "daemon/broker/core/books.h"

int stats_send(const struct client *asker, uint64_t request_id);
