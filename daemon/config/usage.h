/* gpucached's command line. */
#pragma once

#include "common/cli/table.h"

struct arguments {
    const char *socket, *config, *store, *hold;
    bool only_checks, checks_driver;
};

extern const struct cli_program daemon_usage;
