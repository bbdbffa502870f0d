/* What a daemon leaves for the next one on its socket: where the journals are, and when they go. */
#pragma once

#include "daemon/broker/broker.h"
#include "daemon/state/journal.h"

struct state {
    bool is_open, is_of_service;
    struct journal journals[JOURNAL_KINDS];
};

/* Once the socket is this daemon's, and the buffers are back. The broker's host must pass its
 * entries to state_record(). `may_be_successor`: a daemon may have served the socket until now.
 * Nothing here keeps the daemon from starting. */
void state_restore(struct state *state, const char *socket, bool may_be_successor,
                   struct broker *broker);
void state_record(struct state *state, enum journal_kind journal, const State__Entry *entry);
/* Returns 0 if all that was recorded there is in the file. */
int state_save(struct state *state, enum journal_kind kind, struct error *error);
/* Writes what has waited long enough, or could not be written before. Returns the milliseconds
 * until it should next be called, or TIME_NEVER. */
uint64_t state_keep_up(struct state *state);
/* Before the sessions end. A daemon that `is_unneeded`, and no service, leaves only limits. */
void state_close(struct state *state, struct broker *broker, bool is_unneeded);
