/* A client's life: its sessions and its death. */
#pragma once

#include "daemon/broker/core/books.h"

/* NULL if memory runs out. */
struct client *client_new(struct broker *broker, struct identity *identity, const char *name);
unsigned client_transports(const struct client *client, const struct device *device);
