/* A client's life: its sessions and its death. */
#pragma once

#include "daemon/broker/core/books.h"

unsigned client_transports(const struct client *client, const struct device *device);
