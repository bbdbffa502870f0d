/* Taking names out of this library's table of dynamic symbols. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Of `count` functions that lie `stride` bytes apart, the loader no longer finds those that are
 * marked. Where the table cannot be written, they stay. */
void exports_hide(const void *first, size_t stride, const bool *is_marked, size_t count);
