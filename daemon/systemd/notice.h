/* The notices of systemd's descriptor store, which a holder (server/holder.h) takes too. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

enum { NOTICE_BYTES = 96, NOTICE_NAME_BYTES = 32 };
#define NOTICE_READY "READY=1"

struct notice {
    enum { NOTICE_OTHER, NOTICE_STORE, NOTICE_REMOVE, NOTICE_END_OF_LIST } kind;
    char name[NOTICE_NAME_BYTES];
    int descriptor; /* only with NOTICE_STORE, and then the receiver's own */
};

/* The text that stores `descriptor` under that name, or with -1 removes what has the name. */
const char *notice_text(char text[NOTICE_BYTES], const char *name, int descriptor);
/* Each is one packet. They return 0 or a negative errno value; -EPIPE at the end. */
int notice_send(int socket, const char *name, int descriptor);
int notice_receive(int socket, struct notice *notice);
/* The store has all users' memory, so each side must be root or the other's user. */
int notice_check_peer(int socket, struct error *error);
