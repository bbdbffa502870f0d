/* One question to the daemon, over a control session. */
#pragma once

#include "common/error.h"
#include "proto/wire.h"

/* `socket` is a path, or NULL for the usual places. Returns an exit_status; with STATUS_OK, an
 * answer of the `expected` kind, for wire_message_free(). */
int control_ask(const char *socket, const Wire__Message *question, Wire__Message__BodyCase expected,
                Wire__Message **answer, struct error *error);

int control_get_stats(const char *socket, Wire__Message **answer, struct error *error);
