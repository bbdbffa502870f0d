/* gpucachectl's command line: each command's flags, operands and help, and what runs it. */
#pragma once

#include "common/cli/table.h"

extern const struct cli_program ctl_usage;
