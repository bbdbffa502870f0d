/* gpucachectl: runs the command that its line names. */
#include <locale.h>

#include "client/ctl/command.h"
#include "client/ctl/usage.h"
#include "common/cli/parse.h"
#include "common/log.h"

static int run(struct cli_line *line, int argc, char **argv, struct error *error) {
    struct arguments arguments = {0};
    const int r = cli_parse(line, &ctl_usage, argc, argv, &arguments, error);
    if (r < 0)
        return r == -EINVAL ? STATUS_USAGE : STATUS_FAILED;
    arguments.operands = line->operands;
    arguments.operand_count = line->operand_count;
    const int status = line->form ? line->form->run(&arguments, error) : STATUS_OK;
    return status == STATUS_OK ? output_flush(error) : status;
}

int main(int argc, char **argv) {
    /* Only to learn whether the terminal speaks UTF-8; numbers stay as they are in C. */
    setlocale(LC_CTYPE, "");
    log_setup("gpucachectl", LOG_LEVEL_INFO);

    struct cli_line line;
    struct error error = {0};
    const int status = run(&line, argc, argv, &error);
    if (status != STATUS_OK && error.text[0]) {
        if (status == STATUS_USAGE)
            cli_point_to_help(&line, &error);
        log_error("%s", error.text);
    }
    cli_line_free(&line);
    return status;
}
