#include "common/cli/table.h"

#include <string.h>

const struct cli_flag cli_standard_flags[] = {
    {"help", .help = "Print this help."},
    {"version", .help = "Print the version."},
    {0},
};

size_t cli_form_count(const struct cli_command *command) {
    size_t count = 1;
    while (count < CLI_FORMS_MAX && command->forms[count].selector)
        count++;
    return count;
}

bool cli_form_takes(const struct cli_form *form, const char *flag) {
    if (!form->flags || (form->selector && strcmp(form->selector, flag) == 0))
        return true;
    for (const char *rest = form->flags; *rest;) {
        const size_t length = strcspn(rest, "|");
        if (length == strlen(flag) && strncmp(rest, flag, length) == 0)
            return true;
        rest += length + (rest[length] == '|');
    }
    return false;
}

const struct cli_flag *cli_flag_named(const struct cli_flag *flags, const char *name) {
    CLI_FOR_EACH (cli_flag, flag, flags)
        if (strcmp(flag->name, name) == 0)
            return flag;
    return NULL;
}
