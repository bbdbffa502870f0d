/* What the daemon has before it serves, and hands on when it replaces itself. */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/server/listener.h"
#include "daemon/systemd/store.h"

struct server_setup {
    char **argv;
    struct node node;
    struct settings settings; /* as they were at the start, but for the file's text */
    struct store store;
    struct listener listener;
};
