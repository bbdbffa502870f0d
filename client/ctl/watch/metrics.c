/* gpucachectl metrics */
#include <string.h>

#include "client/ctl/command.h"
#include "client/ctl/watch/exposition.h"
#include "common/text.h"

int command_metrics(const struct arguments *arguments, struct error *error) {
    const char *by = arguments->by;
    if (by && strcmp(by, "user") != 0 && strcmp(by, "client") != 0)
        return error_set(error, STATUS_USAGE, "metrics takes --by user or client, not \"%s\"",
                         CLEAN(by));
    const enum grouping grouping = !by ? BY_NOTHING : strcmp(by, "user") == 0 ? BY_USER : BY_CLIENT;
    return exposition_print(stdout, arguments->socket, grouping, error);
}
