/* Reading a command line by its table. */
#pragma once

#include "common/cli/table.h"

struct cli_line {
    const struct cli_program *program;
    const struct cli_command *command; /* the program's `main` until one is known */
    const struct cli_form *form;       /* NULL after --help or --version, which it has printed */
    char **operands;                   /* NULL follows the last */
    size_t operand_count;
    struct cli_given {
        const char *name, *value;
    } * given;
    size_t given_count;
};

/* Fills `arguments`, and leaves argv as it is. Flags may stand anywhere, and must be written in
 * full, or a later one could change what a script's abbreviation means. Returns 0, -EINVAL or
 * -ENOMEM; whichever it is, call cli_line_free() in the end. */
int cli_parse(struct cli_line *line, const struct cli_program *program, int argc, char **argv,
              struct arguments *arguments, struct error *error);
void cli_line_free(struct cli_line *line);

/* The values of a flag that repeats, in their order, and then NULL. *cursor starts at 0. */
const char *cli_next_value(const struct cli_line *line, const char *flag, size_t *cursor);

/* Adds to a complaint about the command line where its help is. */
void cli_point_to_help(const struct cli_line *line, struct error *error);
