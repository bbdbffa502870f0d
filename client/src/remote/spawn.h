/* daemon=spawn: starting a daemon if there is none. */
#pragma once

#include "common/error.h"

/* After a dial has failed with `error`. Returns 0 once connected, or -ENOTCONN. */
int session_spawn(struct error *error);
