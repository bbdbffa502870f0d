/* For run: serving a program that knows nothing of gpucache. */
#pragma once

#include "client/ctl/command.h"

/* Puts the shim, and what --torch needs, in the command's environment. Returns an exit_status. */
int adopt_command(const struct arguments *arguments, struct error *error);
/* Starts a daemon if none answers, unless GPUCACHE_OPTIONS forbids it. Returns an exit_status. */
int adopt_start_daemon(const struct arguments *arguments, struct error *error);
