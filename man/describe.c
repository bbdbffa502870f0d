/* Prints the programs' tables and the options as JSON, for page.py and completion.py. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/ctl/usage.h"
#include "common/cli/help.h"

/* Their headers each define a struct arguments. */
extern const struct cli_program daemon_usage, exporter_usage;

static const char *const kind_names[CLI_KINDS] = {
    [CLI_SWITCH] = "switch",   [CLI_COUNT] = "count",     [CLI_TEXT] = "text",
    [CLI_CHOICE] = "choice",   [CLI_MEMORY] = "memory",   [CLI_FILE] = "file",
    [CLI_USER] = "user",       [CLI_GROUP] = "group",     [CLI_PID] = "pid",
    [CLI_BUFFER] = "buffer",   [CLI_SETTING] = "setting", [CLI_POOL_OPTION] = "pool_option",
    [CLI_COMMAND] = "command",
};

static void add(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) < 0) {
        fputs("describe: a row of a table lacks a name or its help\n", stderr);
        exit(EXIT_FAILURE);
    }
}

static const char *or_empty(const char *text) {
    return text ? text : "";
}

static const char *choices_of(const struct option_spec *spec) {
    return spec->type == OPTION_SWITCH ? "on|off" : or_empty(spec->choices);
}

static const char *value_of(const struct option_spec *spec) {
    switch (spec->type) {
    case OPTION_CHOICE:
    case OPTION_SWITCH:
        return choices_of(spec);
    case OPTION_AMOUNT:
    case OPTION_BYTES:
        return "SIZE";
    case OPTION_DURATION:
        return "TIME";
    case OPTION_RATIO:
    case OPTION_COUNT:
        return "NUMBER";
    case OPTION_TEXT:
        break;
    }
    return "TEXT";
}

static json_t *describe_options(unsigned scopes) {
    json_t *array = json_array();
    for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
         spec++)
        if (spec->scopes & scopes)
            add(array, json_pack("{ss ss ss ss ss}", "name", spec->name, "default",
                                 spec->default_text, "help", spec->help, "value", value_of(spec),
                                 "choices", choices_of(spec)));
    return array;
}

static json_t *describe_flags(const struct cli_flag *flags) {
    json_t *array = json_array();
    CLI_FOR_EACH (cli_flag, flag, flags)
        add(array, json_pack("{ss ss ss ss ss sb sb}", "name", flag->name, "term",
                             cli_flag_term(flag).text, "kind", kind_names[flag->kind], "help",
                             cli_flag_help(flag).text, "choices", or_empty(flag->choices),
                             "is_list", flag->is_list, "repeats", flag->repeats));
    return array;
}

static json_t *describe_terms(const struct cli_term *terms) {
    json_t *array = json_array();
    CLI_FOR_EACH (cli_term, term, terms)
        add(array, json_pack("[ss]", term->name, term->help));
    return array;
}

static json_t *describe_form(const struct cli_program *program, const struct cli_command *command,
                             const struct cli_form *form) {
    json_t *operands = json_array();
    for (size_t i = 0; i < CLI_OPERANDS_MAX && form->operands[i].name; i++)
        add(operands, json_pack("{ss sb}", "kind", kind_names[form->operands[i].kind], "repeats",
                                form->operands[i].max > 1));
    return json_pack("{ss ss so}", "synopsis", cli_synopsis(program, command, form).text,
                     "selector", or_empty(form->selector), "operands", operands);
}

static json_t *describe_command(const struct cli_program *program,
                                const struct cli_command *command) {
    json_t *forms = json_array(), *sections = json_array(), *examples = json_array();
    for (size_t i = 0; i < cli_form_count(command); i++)
        add(forms, describe_form(program, command, &command->forms[i]));
    CLI_FOR_EACH (cli_section, section, command->sections)
        add(sections, json_pack("{ss so so}", "title", section->title, "terms",
                                describe_terms(section->terms), "options",
                                describe_options(section->option_scopes)));
    CLI_FOR_EACH (cli_example, example, command->examples)
        add(examples, json_pack("[ss]", example->purpose, example->line));
    return json_pack("{ss ss ss so so so so}", "name", command->name, "summary", command->summary,
                     "details", command->details, "flags", describe_flags(command->flags), "forms",
                     forms, "sections", sections, "examples", examples);
}

static json_t *describe_program(const struct cli_program *program) {
    json_t *commands = json_array();
    CLI_FOR_EACH (cli_command, command, program->commands)
        add(commands, describe_command(program, command));
    return json_pack("{so so so}", "main", describe_command(program, &program->main), "commands",
                     commands, "exit_statuses", describe_terms(program->exit_statuses));
}

int main(void) {
    json_t *programs = json_array();
    add(programs, describe_program(&ctl_usage));
    add(programs, describe_program(&daemon_usage));
    add(programs, describe_program(&exporter_usage));
    json_t *all =
        json_pack("{so so so so so}", "programs", programs, "standard_flags",
                  describe_flags(cli_standard_flags), "pool_options", describe_options(SCOPE_POOL),
                  "buffer_options", describe_options(SCOPE_BUFFER), "settings",
                  describe_options(SCOPE_MEMORY | SCOPE_DAEMON));
    const int r = json_dumpf(all, stdout, JSON_INDENT(1));
    json_decref(all);
    return r == 0 && fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
