/* replay --plot: a timeline as an SVG picture. Both calls return an exit_status. */
#pragma once

#include "client/ctl/replay/gauge.h"
#include "client/ctl/replay/timeline.h"
#include "client/ctl/replay/workload.h"

struct plot {
    const struct workload *workload;
    const struct timeline *timeline;
    const struct gauge *gauge;
    const char *memory;
    int status; /* of the replay */
};

/* Before the replay, which may be long. `path` may be NULL. */
int plot_check_path(const char *path, struct error *error);

/* If the replay has failed, `error` says why on entry, and its status and words are kept. */
int plot_write(const struct plot *plot, const char *path, struct error *error);
