/* The requests that set and show limits and reservations, and those that start jobs. */
#pragma once

#include "daemon/broker/core/books.h"

/* Each returns 0, or an error that ends the session. */
int limit_set(struct client *client, uint64_t request_id, const Wire__SetLimit *rule);
int limit_list(struct client *client, uint64_t request_id);
