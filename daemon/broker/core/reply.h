/* Answering a client, and the checks that any request begins with. */
#pragma once

#include "daemon/broker/core/books.h"

void client_refuse(const struct client *client, uint64_t request_id, int code, const char *report);
void client_confirm(const struct client *client, uint64_t request_id);
/* If it is not, refuses the request to do `what`. */
bool client_is_admin(const struct client *client, uint64_t request_id, const char *what);
struct account *account_in(struct client *client, uint32_t memory, struct error *error);
