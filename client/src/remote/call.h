/* Asking the daemon, and waiting for its answer. */
#pragma once

#include "client/src/remote/connection.h"

/* Sends and waits. No answer in time ends the session. The caller frees call->answer. */
void session_call(uint64_t session, Wire__Message *message, struct call *call, uint64_t timeout_ms);
/* Returns 0 for the expected answer, a refusal's code and text, -EINTR, or -ECONNRESET. */
int call_result(const struct call *call, Wire__Message__BodyCase expected, struct error *error);
/* Returns -ECONNRESET. */
int session_lost(struct error *error);
/* Returns once the daemon has handled all that was sent, or is gone. */
void session_synchronize(void);
