/* The loop: it joins the socket, the workers and the clock to the broker. */
#pragma once

#include "daemon/server/setup.h"

/* Serves until SIGTERM, SIGINT, a request to stop or exit_idle_ms. */
int server_run(struct server_setup *setup, struct error *error);
