/* The engine's thread, which does what the daemon orders. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

/* Unless it runs. */
int swapper_start(struct error *error);
/* At the exit the driver may be going, unless a thread of the program is still waiting. */
bool swapper_may_work(void);
void swapper_after_fork(void);
