/* The loop: it joins the socket, the workers and the clock to the broker. */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/server/listener.h"
#include "daemon/systemd/store.h"

struct server_setup {
    char **argv;
    struct node node;
    struct settings settings; /* as they were at the start */
    struct store store;
    struct listener listener;
};

/* Serves until SIGTERM, SIGINT or exit_idle_ms, and closes the listener. */
int server_run(struct server_setup *setup, struct error *error);
