/* What lets published buffers outlast the daemon. Each is two descriptors, its memory and a record
 * (state.proto), left in systemd's descriptor store and handed to the daemon's own next image. */
#pragma once

#include "common/map.h"
#include "daemon/broker/broker.h"
#include "daemon/systemd/handover.h"

struct store {
    struct map entries; /* by the buffer's id */
};

/* Owns a descriptor that this process was started with, and closes one that is no buffer's. */
void store_take(struct store *store, const char *name, int descriptor);
/* A buffer that the broker does not take stays in the store, for a daemon that can. */
void store_restore(struct store *store, struct broker *broker);
int store_keep(struct store *store, const State__Buffer *record, int descriptor,
               struct error *error);
void store_discard(struct store *store, uint64_t id);
void store_bequeath(struct store *store, struct handover *handover);
/* Leaves systemd's copies where they are. */
void store_close(struct store *store);
