#include "common/cli/help.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { COLUMNS = 80, TERM_COLUMNS_MAX = 18, SYNOPSIS_INDENT = 11, OPTION_INDENT = 6 };

/* ---- Phrases ---- */

PRINTF_LIKE(2) static void append(struct cli_phrase *phrase, const char *format, ...) {
    const size_t length = strlen(phrase->text);
    va_list values;
    va_start(values, format);
    vsnprintf(phrase->text + length, sizeof phrase->text - length, format, values);
    va_end(values);
}

struct cli_phrase cli_flag_term(const struct cli_flag *flag) {
    struct cli_phrase term = {0};
    append(&term, "--%s", flag->name);
    if (flag->value)
        append(&term, " %s%s", flag->value, flag->is_list ? ",..." : "");
    return term;
}

struct cli_phrase cli_flag_help(const struct cli_flag *flag) {
    struct cli_phrase help = {0};
    append(&help, "%s", flag->help);
    if (flag->kind != CLI_CHOICE)
        return help;
    append(&help, " %s is", flag->value);
    for (const char *rest = flag->choices; *rest;) {
        const size_t length = strcspn(rest, "|");
        const char *joint = rest == flag->choices ? "" : rest[length] ? "," : " or";
        append(&help, "%s %.*s", joint, (int)length, rest);
        rest += length + (rest[length] == '|');
    }
    append(&help, ".");
    return help;
}

struct cli_phrase cli_option_term(const struct option_spec *spec) {
    struct cli_phrase term = {0};
    append(&term, "%s=%s", spec->name, spec->default_text);
    return term;
}

static void append_flags(struct cli_phrase *synopsis, const struct cli_command *command,
                         const struct cli_form *form) {
    const struct cli_flag *selector =
        form->selector ? cli_flag_named(command->flags, form->selector) : NULL;
    if (selector)
        append(synopsis, " %s", cli_flag_term(selector).text);
    CLI_FOR_EACH (cli_flag, flag, command->flags)
        if (flag != selector && cli_form_takes(form, flag->name))
            append(synopsis, " [%s]%s", cli_flag_term(flag).text, flag->repeats ? "..." : "");
}

struct cli_phrase cli_synopsis(const struct cli_program *program, const struct cli_command *command,
                               const struct cli_form *form) {
    struct cli_phrase synopsis = {0};
    if (command != &program->main)
        append(&synopsis, "%s ", program->main.name);
    append(&synopsis, "%s", command->name);
    append_flags(&synopsis, command, form);
    if (command == &program->main && program->commands)
        append(&synopsis, " COMMAND [ARGUMENT]...");
    for (size_t i = 0; i < CLI_OPERANDS_MAX && form->operands[i].name; i++) {
        const struct cli_operand *operand = &form->operands[i];
        append(&synopsis, operand->min ? " %s%s%s" : " [%s%s]%s",
               operand->kind == CLI_COMMAND ? "-- " : "", operand->name,
               operand->max > 1 ? "..." : "");
    }
    return synopsis;
}

/* ---- Layout ---- */

/* Up to a space that is outside brackets. */
static int word_length(const char *text) {
    int length = 0;
    for (int depth = 0; text[length] && text[length] != '\n' && (text[length] != ' ' || depth > 0);
         length++)
        depth += (text[length] == '[') - (text[length] == ']');
    return length;
}

/* Goes on from `column` to the end of a line. A newline in the text begins a paragraph. */
static void print_wrapped(const char *text, int column, int indent) {
    for (bool is_first = true; *text; is_first = *text && *text++ == '\n') {
        const int length = word_length(text);
        if (!is_first && column + 1 + length >= COLUMNS)
            column = printf("\n%*s", indent, "") - 1;
        else if (!is_first)
            column += printf(" ");
        column += printf("%.*s", length, text);
        text += length;
        if (*text == '\n')
            column = printf("\n\n%*s", indent, "") - 2;
    }
    putchar('\n');
}

/* The help stands beside a term of up to `width` columns, and below a longer one. */
static void print_entry(const char *term, const char *help, int width) {
    const int indent = 2 + width + 2;
    if ((int)strlen(term) <= width)
        printf("  %-*s  ", width, term);
    else
        printf("  %s\n%*s", term, indent, "");
    print_wrapped(help, indent, indent);
}

static int widened(int width, const char *term) {
    const int length = (int)strlen(term);
    return length > width && length <= TERM_COLUMNS_MAX ? length : width;
}

/* ---- The parts of the help ---- */

static void print_terms(const char *title, const struct cli_term *terms) {
    printf("\n%s:\n", title);
    int width = 0;
    CLI_FOR_EACH (cli_term, term, terms)
        width = widened(width, term->name);
    CLI_FOR_EACH (cli_term, term, terms)
        print_entry(term->name, term->help, width);
}

static void print_section(const struct cli_section *section) {
    print_terms(section->title, section->terms);
    for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
         spec++)
        if (spec->scopes & section->option_scopes)
            print_entry(cli_option_term(spec).text, spec->help, OPTION_INDENT - 4);
}

static void print_commands(const struct cli_command *commands) {
    puts("\nCommands:");
    int width = 0;
    CLI_FOR_EACH (cli_command, command, commands)
        width = widened(width, command->name);
    CLI_FOR_EACH (cli_command, command, commands)
        print_entry(command->name, command->summary, width);
}

static void print_flags(const struct cli_program *program, const struct cli_command *command) {
    const struct cli_flag *const lists[] = {command == &program->main ? NULL : command->flags,
                                            program->main.flags, cli_standard_flags};
    puts("\nOptions:");
    int width = 0;
    for (size_t i = 0; i < LENGTH(lists); i++)
        CLI_FOR_EACH (cli_flag, flag, lists[i])
            width = widened(width, cli_flag_term(flag).text);
    for (size_t i = 0; i < LENGTH(lists); i++)
        CLI_FOR_EACH (cli_flag, flag, lists[i])
            print_entry(cli_flag_term(flag).text, cli_flag_help(flag).text, width);
}

static void print_examples(const struct cli_example *examples) {
    puts("\nExamples:");
    CLI_FOR_EACH (cli_example, example, examples)
        printf("  # %s\n  %s\n", example->purpose, example->line);
}

void cli_print_help(const struct cli_program *program, const struct cli_command *command) {
    for (size_t i = 0; i < cli_form_count(command); i++)
        print_wrapped(cli_synopsis(program, command, &command->forms[i]).text,
                      printf("%-7s", i == 0 ? "Usage:" : ""), SYNOPSIS_INDENT);
    printf("\n%s.\n\n", command->summary);
    print_wrapped(command->details, 0, 0);
    if (command == &program->main && program->commands)
        print_commands(program->commands);
    print_flags(program, command);
    CLI_FOR_EACH (cli_section, section, command->sections)
        print_section(section);
    print_examples(command->examples);
    print_terms("Exit status", program->exit_statuses);
}
