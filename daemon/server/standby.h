/* The daemon until the driver is ready: it has its socket, and tells each client why it serves
 * nobody. Served at all, they would take the node for one without a GPU. */
#pragma once

#include "daemon/server/setup.h"

/* Replaces the process once the driver is ready. Returns at SIGTERM or SIGINT. */
int standby_run(struct server_setup *setup, struct error *error);
