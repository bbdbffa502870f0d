/* A lease of the local transport whose memory sleeps. It keeps its mapping, and with that its place
 * in a heap and in the process's credit, while the daemon's segment ends and a new one begins. */
#pragma once

#include "client/src/backing/mapping.h"

/* The driver has its memory back. */
void lease_fall_asleep(struct mapping *lease);
/* Takes over `granted`, which was obtained for the wake. */
void lease_wake(struct mapping *lease, struct mapping *granted);
