/* The TCP address that the exporter listens on. */
#pragma once

#include "common/error.h"

#define EXAMPLE_ADDRESS "127.0.0.1:19400"

/* `address` is HOST:PORT, with an IPv6 host in brackets. Returns an exit_status. */
int address_listen(const char *address, int *listener, struct error *error);

struct address_text {
    char text[96];
};
/* With the port that it really has. */
struct address_text address_of(int listener);
