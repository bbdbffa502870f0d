/* Connecting, which the thread that reads the socket does. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

/* One try, which starts no daemon. Returns 0 or -ENOTCONN. */
int session_dial(bool insist, struct error *error);
