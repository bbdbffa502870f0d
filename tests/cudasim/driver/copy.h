/* Copying and setting memory. */
#pragma once

#include "queue.h"

/* Work that writes an element `count` times, which must be at least once. */
struct work copy_fill(const char *name, const void *address, size_t count, const void *element,
                      size_t element_size);
