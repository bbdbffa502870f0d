/* Where a GPU's memory is the host's, that GPU, host and pinned memory have one budget: the GPU's
 * capacity. Where it is only a part of the host's, the budget is the RAM. Each function gives
 * UINT64_MAX for a memory that shares none. */
#pragma once

#include "daemon/broker/core/books.h"

void budget_find(struct broker *broker);
/* What the others leave of it by what they have allocated. */
uint64_t budget_beside_allocated(const struct memory *memory);
/* And by what they hold or have reserved. */
uint64_t budget_beside_committed(const struct memory *memory);
uint64_t budget_beside_forecast(const struct memory *memory);
/* What this memory has allocated, and with an integrated GPU the host's too. */
uint64_t budget_allocated(const struct memory *memory);
