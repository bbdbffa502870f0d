/* A program's command line, as a table. The parser, --help, the man page and the shells'
 * completions all come from it. Each list ends with a row of zeros, and may be NULL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/error.h"

/* The parser reads a switch and a count. The program judges the other values, whose kinds tell a
 * shell what to offer. */
enum cli_kind {
    CLI_SWITCH,
    CLI_COUNT, /* from 1 to `max` */
    CLI_TEXT,
    CLI_CHOICE, /* one of `choices`, which the help lists */
    CLI_MEMORY, /* a memory's name, such as those in `choices` */
    CLI_FILE,
    CLI_USER,
    CLI_GROUP,
    CLI_PID,
    CLI_BUFFER,
    CLI_POOL_OPTION,
    CLI_SETTING, /* of the daemon */
    CLI_COMMAND, /* the last operand: all that follows its first word is its own */
    CLI_KINDS,
};

/* Each program defines its own. A switch sets a bool in it, a count an unsigned, and any other flag
 * a string. */
struct arguments;
#define CLI_IN(field) .has_field = true, .offset = offsetof(struct arguments, field)

struct cli_flag {
    const char *name;  /* without the dashes */
    const char *value; /* what stands for it in the help; NULL for a switch */
    enum cli_kind kind;
    const char *help;
    const char *choices; /* "a|b|c" */
    unsigned max;
    bool is_list; /* with commas */
    bool repeats; /* see cli_next_value() */
    bool may_be_empty;
    bool has_field;
    size_t offset;
};

struct cli_operand {
    const char *name;
    enum cli_kind kind;
    size_t min, max;
};

enum { CLI_OPERANDS_MAX = 2, CLI_FORMS_MAX = 4 };

/* One way to call a command. The first is taken unless another's `selector` is given. */
struct cli_form {
    int (*run)(const struct arguments *arguments, struct error *error);
    const char *selector; /* a flag's name */
    const char *flags;    /* "a|b|c": the others that it takes, or NULL for all */
    struct cli_operand operands[CLI_OPERANDS_MAX];
    const char *needs, *at_most; /* in words, for too few operands and for too many */
};

struct cli_term {
    const char *name, *help;
};

/* A list in the help: of `terms`, or of the options that have one of `option_scopes`. */
struct cli_section {
    const char *title;
    const struct cli_term *terms;
    unsigned option_scopes;
};

struct cli_example {
    const char *purpose, *line;
};

struct cli_command {
    const char *name;
    const char *summary; /* a short line */
    const char *details; /* a line for each paragraph */
    const struct cli_flag *flags;
    struct cli_form forms[CLI_FORMS_MAX];
    const struct cli_section *sections;
    const struct cli_example *examples;
};

struct cli_program {
    struct cli_command main; /* with `commands`, its flags are for them all */
    const struct cli_command *commands;
    const struct cli_term *exit_statuses;
};

#define CLI_LIST(type, ...) ((const struct type[]){__VA_ARGS__, {0}})
#define CLI_FLAGS(...) .flags = CLI_LIST(cli_flag, __VA_ARGS__)
#define CLI_TERMS(...) CLI_LIST(cli_term, __VA_ARGS__)
#define CLI_SECTIONS(...) .sections = CLI_LIST(cli_section, __VA_ARGS__)
#define CLI_EXAMPLES(...) .examples = CLI_LIST(cli_example, __VA_ARGS__)

/* Each kind of row begins with a string. */
#define CLI_IS_ROW(row) ((row) && *(const char *const *)(row))
/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator takes none */
#define CLI_FOR_EACH(type, row, list) for (const struct type *row = (list); CLI_IS_ROW(row); row++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* --help and --version, which every program has. */
extern const struct cli_flag cli_standard_flags[];

size_t cli_form_count(const struct cli_command *command);
bool cli_form_takes(const struct cli_form *form, const char *flag);
/* NULL if the list has none of that name. */
const struct cli_flag *cli_flag_named(const struct cli_flag *flags, const char *name);
