/* A priority as people write it. */
#pragma once

#include <stdint.h>

#include "common/error.h"

enum { PRIORITY_MAX = 1000 }; /* and its negative is the least */

/* `name` is for the message. Returns 0 or -EINVAL. */
int priority_parse(const char *name, const char *text, int32_t *priority, struct error *error);
