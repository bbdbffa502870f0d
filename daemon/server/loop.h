/* An event loop that SIGTERM and SIGINT stop. */
#pragma once

#include <uv.h>

#include "common/error.h"

enum { STOP_SIGNALS = 2 };

/* The signals' handles must last as long as the loop. After a failure there is nothing to close. */
int loop_open(uv_loop_t *loop, uv_signal_t signals[STOP_SIGNALS], void *data, struct error *error);
/* Closes its handles too. */
void loop_close(uv_loop_t *loop);
