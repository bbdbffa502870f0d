/* Requests about the daemon itself, which the broker only permits. */
#pragma once

#include "daemon/broker/core/books.h"

void command_pass_on(struct client *client, const Wire__Message *request);
