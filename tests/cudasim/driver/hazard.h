/* Finds operations that use memory which is not theirs to use.
 *
 * Two operations clash if their ranges overlap, one of them writes, and the later is submitted
 * while the earlier is unfinished and not ordered before it. Whatever a host has seen finish is
 * gone from the books, so ordering by way of the host never looks like a clash. */
#pragma once

#include "queue.h"

/* At submission: resolves the operation's ranges and checks them. */
void hazard_admit(struct op *op);
void hazard_start(struct op *op);
void hazard_withdraw(struct op *op);

/* Whether unfinished work of this process uses the range. */
bool hazard_is_busy(const void *address, size_t size);
bool hazard_is_busy_on(int device, const void *address, size_t size);
bool hazard_is_mapped(const void *address, size_t size);
