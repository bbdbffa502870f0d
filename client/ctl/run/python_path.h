/* PYTHONPATH, through which run --torch reaches a Python that lacks the package. */
#pragma once

#include "common/error.h"

/* Returns an exit_status. */
int python_path_prepend(const char *folder, struct error *error);
/* Warns if the command, or a script that it names, shows that Python will not see that folder. */
void python_path_warn_if_dropped(char *const *command);
