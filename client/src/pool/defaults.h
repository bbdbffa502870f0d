/* The options that a pool starts from. */
#pragma once

#include "common/options.h"

void pool_set_default_options(const struct options *options);
/* The table's defaults, over them the program's, and over those GPUCACHE_OPTIONS. */
int pool_default_options(struct options *options, struct error *error);
