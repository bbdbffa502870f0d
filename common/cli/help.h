/* --help, and the phrases that the man pages share with it. */
#pragma once

#include "common/cli/table.h"
#include "common/options.h"

/* `command` may be the program's `main`. */
void cli_print_help(const struct cli_program *program, const struct cli_command *command);

struct cli_phrase {
    char text[1024];
};

/* "gpucachectl get [--wait TIME] NAME [FILE]" */
struct cli_phrase cli_synopsis(const struct cli_program *program, const struct cli_command *command,
                               const struct cli_form *form);
/* "--wait TIME" */
struct cli_phrase cli_flag_term(const struct cli_flag *flag);
/* With its choices. */
struct cli_phrase cli_flag_help(const struct cli_flag *flag);
/* "wait_ms=0" */
struct cli_phrase cli_option_term(const struct option_spec *spec);
