/* The exit statuses of gpucachectl and gpucache-exporter. */
#pragma once

#include "common/error.h"

enum exit_status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_NO_DAEMON = 3, /* or no such memory */
    STATUS_OUT_OF_MEMORY = 4,
    STATUS_BAD_INPUT = 5,
    STATUS_NOT_PERMITTED = 6,
};

/* That of 0 or a negative errno value. */
int status_of(int code);
/* That of writing out what is left of the standard output. */
int output_flush(struct error *error);
