/* Control sessions with the daemon. Those that return an int give an exit_status. */
#pragma once

#include "common/error.h"
#include "proto/dial.h"

int control_open(struct dial *dial, const struct socket_paths *paths, struct error *error);
/* The same, for a job that runs already. */
int control_resume(struct dial *dial, const struct socket_paths *paths, struct error *error);
/* The longest that an answer takes, beyond the wait that was asked for. */
uint64_t control_timeout_ms(const struct dial *dial);
/* For a send or a receive that has failed with `code`. */
int control_explain_silence(const struct dial *dial, int code, struct error *error);
/* With STATUS_OK there is an answer, for wire_message_free(). */
int control_receive(struct dial *dial, uint64_t timeout_ms, Wire__Message **answer,
                    struct error *error);
/* Fails for a refusal, or any other answer than the expected one. */
int control_check(const struct dial *dial, const Wire__Message *answer,
                  Wire__Message__BodyCase expected, struct error *error);

/* One question in a session of its own. `socket` is a path, or NULL for the usual places. With
 * STATUS_OK there is an answer of the `expected` kind, for wire_message_free(). */
int control_ask(const char *socket, const Wire__Message *question, Wire__Message__BodyCase expected,
                Wire__Message **answer, struct error *error);

int control_get_stats(const char *socket, Wire__Message **answer, struct error *error);
