/* How long a client has made no use of gpucache. Its kernels may run all the while. */
#pragma once

#include "daemon/broker/core/books.h"

void client_note_message(struct client *client, const Wire__Message *message);
/* 0 while it waits for an answer. Hits show up to a second late. */
uint64_t client_idle_ms(const struct client *client);
