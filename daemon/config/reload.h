/* Reads the settings again on SIGHUP or on request. That happens beside the loop, since looking up
 * a user's name may take a directory server many seconds. */
#pragma once

#include <uv.h>

#include "daemon/config/settings.h"

/* Called in the loop with good settings. If it fails, it must have changed nothing. */
typedef int reload_apply(void *context, struct settings *settings, struct error *error);

/* Called after each reload but one that another has overtaken. */
typedef void reload_report(void *context, int result, const struct error *error);

struct reload {
    const struct node *node;
    reload_apply *apply; /* NULL once stopped */
    reload_report *report;
    void *context;
    uv_signal_t signal;
    uv_work_t work;
    bool is_reading, is_outdated;
    /* The reader's while it runs. */
    struct settings settings;
    struct error error;
    int result;
};

/* Makes SIGHUP wait for reload_start(), even across exec(), in place of ending the process. */
void reload_defer(void);
int reload_start(struct reload *reload, uv_loop_t *loop, const struct node *node,
                 reload_apply *apply, reload_report *report, void *context);
/* As SIGHUP does. The next report is of a file that was read after this call. */
void reload_request(struct reload *reload);
/* Applies nothing from now on. It need not have been started. */
void reload_stop(struct reload *reload);
