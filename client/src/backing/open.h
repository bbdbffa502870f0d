/* Opening and closing a mapping, of whatever kind. */
#pragma once

#include "client/src/backing/range.h"

/* These two return 0, -ENOMEM or -EIO. */
int mapping_open(struct mapping *mapping, struct error *error);
int mapping_open_page(struct mapping *mapping, struct range *range, uintptr_t address,
                      struct error *error);
/* Returns false if the daemon must not be told that it is closed. */
bool mapping_close(struct mapping *mapping);
