/* The command that starts a daemon for this user: its program, arguments and environment. */
#pragma once

#include "common/error.h"

/* Starts it on `socket`, an absolute path, writing to `log`. Returns 0 or a negative errno value.
 */
int daemon_command_run(const char *socket, int log, struct error *error);
