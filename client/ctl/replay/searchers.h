/* Runs searches side by side, each in a process on a core of its own. */
#pragma once

#include "client/ctl/replay/search.h"

/* Calls `report` for each search in order, as soon as it and those before it have their answers.
 * Returns an exit_status: that of the first that fails, which ends the rest. */
int searchers_run(const struct search *searches, size_t count,
                  void (*report)(const struct search *search, void *context), void *context,
                  struct error *error);
