/* Looking after copies while nothing moves. For the engine's thread, without the engine's lock. */
#pragma once

#include <stdbool.h>

enum upkeep { UPKEEP_DONE, UPKEEP_MORE, UPKEEP_BLOCKED /* by a capture */ };

/* Frees dropped copies, and makes or pins one that a piece will need. */
enum upkeep upkeep_step(void);
/* Frees the copies of the pieces that are awake. They get none again until they sleep. */
void upkeep_shed(void);
