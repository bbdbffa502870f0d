/* A GPU's tab: what the shim has in use of the bytes that it was granted there, and passing the
 * daemon's requests for the rest on to it. */
#pragma once

#include "client/src/backing/memory.h"

/* See struct shim_setup. */
void tabs_set_tender(void (*tend)(int device, uint64_t wanted));
void tab_open(struct memory *memory);
/* NULL if the device has no tab. */
struct memory *tab_memory(int device);
void tab_report(int device, uint64_t live, uint64_t requested);

/* For the sweeper. It leaves work for the closer, since giving memory back may wait for kernels. */
void tab_ask(const struct memory *memory, uint64_t bytes);
/* With the lock held: what has been asked for and is still being given back. */
uint64_t tab_owed(const struct memory *memory);

/* For the closer. The first needs the lock, and says when the second has work. */
uint64_t tabs_due_ms(void);
void tabs_tend(void);

void tabs_after_fork(void);
