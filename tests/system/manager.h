/* A stand-in for systemd's side of the descriptor store and of notices, on a socket in the sandbox.
 */
#pragma once

#include <stdbool.h>

/* Daemons that start from now on find it in NOTIFY_SOCKET, and are handed what it has. */
void manager_start(void);
/* Closes all that it has, as when the service is stopped. It need not have been started. */
void manager_stop(void);

/* These first take in all that the daemon has sent. */
unsigned manager_count(void);
unsigned manager_pings(void);
/* All notices but the pings and those about descriptors, each ended by '|'. Valid until the next
 * call. */
const char *manager_notices(void);
/* The descriptor of that name, on loan, or -1. */
int manager_find(const char *name);

/* Owns `descriptor`. */
void manager_add(const char *name, int descriptor);

/* For a new daemon's process, just before its exec. */
void manager_hand_over(void);
