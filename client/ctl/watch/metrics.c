/* gpucachectl metrics */
#include "client/ctl/command.h"
#include "client/ctl/watch/exposition.h"
#include "common/text.h"

int command_metrics(const struct arguments *arguments, struct error *error) {
    const char *by = arguments->by;
    const enum grouping grouping = by ? grouping_named(by) : BY_NOTHING;
    if (by && grouping == BY_NOTHING)
        return error_set(error, STATUS_USAGE,
                         "metrics takes --by user, cgroup or client, not \"%s\"", CLEAN(by));
    return exposition_print(stdout, arguments->socket, grouping, error);
}
