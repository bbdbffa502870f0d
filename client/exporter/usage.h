/* gpucache-exporter's command line. */
#pragma once

#include "common/cli/table.h"

struct arguments {
    const char *listen, *socket;
};

extern const struct cli_program exporter_usage;
