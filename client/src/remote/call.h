/* Asking the daemon, and waiting for its answer. */
#pragma once

#include "client/src/remote/connection.h"

/* Sends and waits. No answer in time ends the session. The caller frees call->answer. */
void session_call(uint64_t session, Wire__Message *message, struct call *call, uint64_t timeout_ms);
/* The same for an answer that may take any time. It waits for as long as the daemon answers pings.
 */
void session_call_patiently(uint64_t session, Wire__Message *message, struct call *call);
/* Returns 0 for the expected answer, a refusal's code and text, -EINTR, or -ECONNRESET. */
int call_result(const struct call *call, Wire__Message__BodyCase expected, struct error *error);
/* Returns -ECONNRESET. */
int session_lost(struct error *error);
/* Returns once the daemon has handled all that was sent, or is gone. */
void session_synchronize(void);
