/* What a client has from before its session: this daemon's segments, and orphans. */
#pragma once

#include "daemon/broker/core/books.h"

int kept_receive(struct client *client, const Wire__Kept *kept, struct error *error);
void orphan_close(struct client *client, const Wire__Unmapped *unmapped);
/* For a new session, which is about to list them again. Until it has, their sum counts. */
void orphans_unlist(struct client *client);
/* The same sum, from the last daemon's roster. */
void orphans_recall(struct account *account, uint64_t bytes);
void orphans_forget(struct client *client);
/* The client has said where that much of what it has yet to list is. */
void orphans_account_for(struct account *account, uint64_t bytes);
