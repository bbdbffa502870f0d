/* The daemon's figures in Prometheus's text format, for gpucachectl metrics and the exporter. */
#pragma once

#include <stdio.h>

#include "client/ctl/watch/holdings.h"
#include "common/error.h"

/* Asks the daemon, and returns an exit_status. After a failure it has printed gpucache_up alone. */
int exposition_print(FILE *out, const char *socket, enum grouping grouping, struct error *error);
