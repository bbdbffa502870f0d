/* run --preload and --torch: serving a program that knows nothing of gpucache. */
#pragma once

#include "client/ctl/command.h"

/* Sets the command's environment, and warns if it cannot be served. Returns an exit_status. */
int adopt_command(const struct arguments *arguments, struct error *error);
/* Starts a daemon if none answers, unless GPUCACHE_OPTIONS forbids it. Returns an exit_status. */
int adopt_start_daemon(const struct arguments *arguments, struct error *error);
