/* The engine's thread, which does what the daemon orders. */
#pragma once

#include "common/error.h"

/* Unless it runs. */
int swapper_start(struct error *error);
void swapper_after_fork(void);
