/* Naming memories, and matching them with the daemon's. */
#pragma once

#include "client/src/backing/memory.h"

int memory_by_name(const char *name, struct memory **memory, struct error *error);
/* Each that has been named, and then NULL. */
struct memory *memory_number(unsigned i);
/* The daemon's capacity if that is asked for and there is one; else the memory's size. */
uint64_t memory_capacity(const struct memory *memory, bool of_daemon);

/* With the lock held: finds the memory in the daemon's list. */
void memory_match(struct memory *memory);
/* Why a daemon that has the memory does not serve it to this process, or "". */
const char *memory_denial(const struct memory *memory);

void memories_after_fork(void);
