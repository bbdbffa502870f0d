/* A buffer's mapping in this process: writable for its writer, and then as a reader's. */
#pragma once

#include "client/src/buffer/table.h"

/* Maps it, unless it is mapped or has no memory yet. These two return 0, -ENOMEM or -EIO. */
int buffer_map(struct buffer *buffer, struct error *error);
/* Turns the writer's mapping into a reader's. */
int buffer_freeze(struct buffer *buffer, struct error *error);
/* Returns 0, -EBUSY if a capture forbids it now, or -EIO. */
int buffer_unmap(struct buffer *buffer);
/* Fills a writer's `copy` from a published GPU buffer of its size, and moves it to that one's
 * address. Returns 0, -EBUSY or -EIO. */
int buffer_replace(struct buffer *buffer, struct buffer *copy, struct error *error);
