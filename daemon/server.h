/* The loop: it joins the socket, the workers and the clock to the broker. */
#pragma once

#include "common/options.h"
#include "daemon/backend.h"
#include "daemon/config.h"
#include "daemon/credentials.h"
#include "daemon/listener.h"
#include "daemon/store.h"

struct server_setup {
    char **argv;
    struct config *config;
    struct access access;
    struct store store;
    struct listener listener;
    struct device devices[DEVICES_MAX];
    struct options options[DEVICES_MAX];
    unsigned device_count;
    struct error no_gpu_reason;
    uint64_t exit_idle_ms;
};

/* Serves until SIGTERM, SIGINT or exit_idle_ms, and closes the listener. Gives -EINVAL for a bad
 * setting. */
int server_run(struct server_setup *setup, struct error *error);
