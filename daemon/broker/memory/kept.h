/* What a client has from before its session: this daemon's segments, and orphans. */
#pragma once

#include "daemon/broker/core/books.h"

int kept_receive(struct client *client, const Wire__Kept *kept, struct error *error);
void orphan_close(struct client *client, uint64_t instance, uint64_t id);
void orphans_forget(struct client *client);
