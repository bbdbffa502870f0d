/* Who may use which GPU.
 *
 * The driver admits a process that can open the GPU's device nodes, and schedulers and containers
 * rely on that. Here it is the daemon that opens them, so it asks the same of its clients, in each
 * session. Those of its own user and namespace could take its own descriptors, and are not asked.
 */
#pragma once

#include "common/error.h"
#include "proto/wire.h"

struct account;
struct client;

struct admission {
    unsigned missing; /* a bit for each node that is still to be shown */
    int cause;        /* why the client's last one was not: an errno value, or 0 if it sent none */
};

/* Starts the session's demands, and lists them in `offer`, whose device_nodes has room for all. */
void admission_begin(struct account *account, Wire__Memory *offer);
/* For a show_node that has no descriptor. */
int admission_note_failure(struct client *client, const Wire__ShowNode *shown, struct error *error);
/* Returns 0, or -EACCES with the cause and the fix. */
int admission_check(const struct account *account, struct error *report);
