/* What programs outside gpucache hold of a GPU. It is measured when somebody needs to know. */
#pragma once

#include "daemon/broker/core/books.h"

/* Whether a measurement that began after this ticket was drawn has come in, or none can. If not,
 * one is begun. */
bool outside_is_known(struct memory *memory, uint64_t ticket);
/* Keeps the figure no older than that. */
void outside_watch(struct memory *memory, uint64_t interval_ms);
void outside_measured(struct memory *memory);
