#include "common/cli/parse.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli/help.h"
#include "common/options.h"
#include "common/text.h"

enum { GUESS_DISTANCE_MAX = 3, FLAG_NAMES_MAX = 64, GETOPT_OPERAND = 1 };

/* ---- Names ---- */

/* The name that a mistyped word is nearest to, of those that have been offered. */
struct guess {
    const char *typed, *name;
    uint64_t distance;
};

static void guess_offer(struct guess *guess, const char *name) {
    const size_t length = strlen(guess->typed);
    const bool is_start = length > 0 && strncmp(guess->typed, name, length) == 0;
    const uint64_t distance = is_start ? 0 : option_name_distance(guess->typed, name);
    if (distance <= GUESS_DISTANCE_MAX && 2 * distance < strlen(name) &&
        (!guess->name || distance < guess->distance))
        *guess = (struct guess){guess->typed, name, distance};
}

/* `word` follows the two dashes. */
static int check_flag_name(const char *word, const struct option *options, struct error *error) {
    char typed[64];
    const size_t length = strcspn(word, "=");
    snprintf(typed, sizeof typed, "%.*s", (int)length, word);
    struct guess guess = {.typed = typed};
    for (const struct option *option = options; option->name; option++) {
        if (strcmp(typed, option->name) == 0)
            return word[length] && option->has_arg == no_argument
                       ? error_set(error, -EINVAL, "--%s takes no value", typed)
                       : 0;
        guess_offer(&guess, option->name);
    }
    error_set(error, 0, "unknown option --%s", CLEAN(typed));
    if (guess.name)
        error_append(error, "; did you mean --%s?", guess.name);
    return -EINVAL;
}

static int find_command(struct cli_line *line, const char *name, struct error *error) {
    struct guess guess = {.typed = name};
    CLI_FOR_EACH (cli_command, command, line->program->commands) {
        if (strcmp(command->name, name) == 0) {
            line->command = command;
            return 0;
        }
        guess_offer(&guess, command->name);
    }
    error_set(error, 0, "unknown command \"%s\"", CLEAN(name));
    if (guess.name)
        error_append(error, "; did you mean %s?", guess.name);
    return -EINVAL;
}

/* ---- Sorting the words ---- */

/* A name that several commands have takes a value in all of them, or in none. */
static void add_options(struct option options[FLAG_NAMES_MAX + 1], const struct cli_flag *flags) {
    CLI_FOR_EACH (cli_flag, flag, flags) {
        size_t i = 0;
        while (options[i].name && strcmp(options[i].name, flag->name) != 0)
            i++;
        if (i < FLAG_NAMES_MAX)
            options[i] = (struct option){.name = flag->name, .has_arg = flag->value != NULL};
    }
}

static void give(struct cli_line *line, const char *name, const char *value) {
    line->given[line->given_count++] = (struct cli_given){name, value};
}

static bool is_given(const struct cli_line *line, const char *name) {
    for (size_t i = 0; i < line->given_count; i++)
        if (strcmp(line->given[i].name, name) == 0)
            return true;
    return false;
}

static bool lacks_command(const struct cli_line *line) {
    return line->program->commands && line->command == &line->program->main;
}

static int take_word(struct cli_line *line, char *word, struct error *error) {
    if (!lacks_command(line))
        line->operands[line->operand_count++] = word;
    else if (strcmp(word, "help") == 0)
        give(line, "help", NULL);
    else
        return find_command(line, word, error);
    return 0;
}

static bool has_reached_foreign_words(const struct cli_line *line) {
    return line->operand_count > 0 && line->command->forms[0].operands[0].kind == CLI_COMMAND;
}

/* Returns 1 at the end of the flags. */
static int take_next(struct cli_line *line, int argc, char **argv, const struct option *options,
                     struct error *error) {
    const char *word = optind < argc ? argv[optind] : "";
    if (strncmp(word, "--", 2) == 0 && word[2] && check_flag_name(word + 2, options, error) < 0)
        return -EINVAL;
    int index = 0;
    switch (getopt_long(argc, argv, "-:h", options, &index)) {
    case -1:
        return 1;
    case 0:
        give(line, options[index].name, optarg);
        return 0;
    case 'h':
        if (!is_given(line, "help"))
            give(line, "help", NULL);
        return 0;
    case GETOPT_OPERAND:
        return take_word(line, optarg, error);
    case ':':
        return error_set(error, -EINVAL, "%s needs a value", CLEAN(word));
    default:
        return error_set(error, -EINVAL, "unknown option %s", CLEAN(word));
    }
}

/* Flags may come before their command, so those of all commands are known here. */
static int sort_words(struct cli_line *line, int argc, char **argv, struct error *error) {
    struct option options[FLAG_NAMES_MAX + 1] = {0};
    add_options(options, line->program->main.flags);
    CLI_FOR_EACH (cli_command, command, line->program->commands)
        add_options(options, command->flags);
    add_options(options, cli_standard_flags);
    int r = 0;
    while (r == 0 && !has_reached_foreign_words(line))
        r = take_next(line, argc, argv, options, error);
    while (r >= 0 && optind < argc)
        r = take_word(line, argv[optind++], error);
    return r < 0 ? r : 0;
}

/* ---- Holding them to a form ---- */

static const struct cli_form *choose_form(const struct cli_line *line) {
    const struct cli_command *command = line->command;
    for (size_t i = 1; i < cli_form_count(command); i++)
        if (is_given(line, command->forms[i].selector))
            return &command->forms[i];
    return &command->forms[0];
}

static void append_form_name(const struct cli_line *line, struct error *error) {
    error_append(error, "%s", line->command->name);
    if (line->form != line->command->forms)
        error_append(error, " --%s", line->form->selector);
}

static int store_count(const struct cli_flag *flag, const char *text, unsigned *count,
                       struct error *error) {
    char *end;
    const long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > (long)flag->max)
        return error_set(error, -EINVAL, "--%s takes a number from 1 to %u, not \"%s\"", flag->name,
                         flag->max, CLEAN(text));
    *count = (unsigned)number;
    return 0;
}

static int store(const struct cli_flag *flag, const char *value, struct arguments *arguments,
                 struct error *error) {
    /* To the daemon an empty value means all, which an unset shell variable must not. */
    if (flag->value && !*value && !flag->may_be_empty)
        return error_set(error, -EINVAL, "--%s needs a value", flag->name);
    if (!flag->has_field)
        return 0;
    void *field = (char *)arguments + flag->offset;
    if (flag->kind == CLI_COUNT)
        return store_count(flag, value, field, error);
    if (flag->kind == CLI_SWITCH)
        *(bool *)field = true;
    else
        *(const char **)field = value;
    return 0;
}

static const struct cli_flag *find_flag(const struct cli_line *line, const char *name) {
    const struct cli_flag *flag = cli_flag_named(line->command->flags, name);
    if (flag)
        return cli_form_takes(line->form, name) ? flag : NULL;
    return cli_flag_named(line->program->main.flags, name);
}

static int store_flags(const struct cli_line *line, struct arguments *arguments,
                       struct error *error) {
    for (size_t i = 0; i < line->given_count; i++) {
        const struct cli_flag *flag = find_flag(line, line->given[i].name);
        if (!flag) {
            error->text[0] = '\0';
            append_form_name(line, error);
            error_append(error, " does not take --%s", line->given[i].name);
            return -EINVAL;
        }
        if (store(flag, line->given[i].value, arguments, error) < 0)
            return -EINVAL;
    }
    return 0;
}

static int check_operands(const struct cli_line *line, struct error *error) {
    const struct cli_form *form = line->form;
    size_t min = 0, max = 0;
    for (size_t i = 0; i < CLI_OPERANDS_MAX; i++) {
        min += form->operands[i].min;
        max += form->operands[i].max;
    }
    if (line->operand_count < min)
        return error_set(error, -EINVAL, "%s needs %s", line->command->name, form->needs);
    if (line->operand_count <= max)
        return 0;
    error_set(error, 0, "unexpected argument \"%s\"; ", CLEAN(line->operands[max]));
    append_form_name(line, error);
    if (max == 0)
        error_append(error, " takes no argument");
    else if (form->at_most)
        error_append(error, " takes at most %s", form->at_most);
    else
        error_append(error, " takes at most %zu", max);
    return -EINVAL;
}

int cli_parse(struct cli_line *line, const struct cli_program *program, int argc, char **argv,
              struct arguments *arguments, struct error *error) {
    *line = (struct cli_line){.program = program,
                              .command = &program->main,
                              .operands = calloc((size_t)argc + 1, sizeof *line->operands),
                              .given = calloc((size_t)argc + 1, sizeof *line->given)};
    if (!line->operands || !line->given)
        return out_of_host_memory(error);
    if (sort_words(line, argc, argv, error) < 0)
        return -EINVAL;
    if (is_given(line, "help")) {
        cli_print_help(program, line->command);
        return 0;
    }
    if (is_given(line, "version")) {
        printf("%s " GPUCACHE_BUILD_VERSION "\n", program->main.name);
        return 0;
    }
    if (lacks_command(line))
        return error_set(error, -EINVAL, "name a command, such as %s", program->commands[0].name);
    line->form = choose_form(line);
    return store_flags(line, arguments, error) < 0 ? -EINVAL : check_operands(line, error);
}

void cli_line_free(struct cli_line *line) {
    free(line->operands);
    free(line->given);
}

const char *cli_next_value(const struct cli_line *line, const char *flag, size_t *cursor) {
    while (*cursor < line->given_count) {
        const struct cli_given *given = &line->given[(*cursor)++];
        if (strcmp(given->name, flag) == 0)
            return given->value;
    }
    return NULL;
}

void cli_point_to_help(const struct cli_line *line, struct error *error) {
    error_append(error, " (see %s", line->program->main.name);
    if (line->command != &line->program->main)
        error_append(error, " %s", line->command->name);
    error_append(error, " --help)");
}
