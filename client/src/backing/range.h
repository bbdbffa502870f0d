/* Reserving ranges of addresses, and putting pages into them and taking them out. */
#pragma once

#include "client/src/backing/mapping.h"
#include "client/src/heap/range.h"

/* NULL if there is no memory, or there are no addresses. `page_size` is a power of two, or `size`.
 */
struct range *range_new(struct memory *memory, uint64_t size, uint64_t page_size,
                        struct error *error);
void range_drop(struct range *range);

/* Gives an absent page memory of the process's own. Returns 0, -ENOMEM or -EIO. */
int range_place(struct mapping *mapping, struct range *range, uintptr_t address,
                struct error *error);
/* Nonzero if the page stays. It does not wait for kernels. */
int range_vacate(struct mapping *mapping);
