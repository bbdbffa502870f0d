/* What lets published buffers outlast the daemon. Each is two descriptors, its memory and a record
 * (state.proto), left in systemd's descriptor store or with a holder, and handed to the daemon's
 * own next image. */
#pragma once

#include "common/map.h"
#include "daemon/broker/broker.h"
#include "daemon/systemd/handover.h"
#include "daemon/systemd/link.h"

struct store {
    struct map entries; /* by the buffer's id */
    struct link holder;
    bool is_restored;
};

/* Owns a descriptor that this process was started with, and closes one that is no buffer's. */
void store_take(struct store *store, const char *name, int descriptor);
/* Takes what a holder has, and from now on uses that in place of systemd. */
int store_use_holder(struct store *store, const char *path, struct error *error);
/* A buffer that the broker does not take stays in the store, for a daemon that can. */
void store_restore(struct store *store, struct broker *broker, uv_loop_t *loop);
int store_keep(struct store *store, const State__Buffer *record, int descriptor,
               struct error *error);
void store_discard(struct store *store, uint64_t id);
void store_bequeath(struct store *store, struct handover *handover);
/* Leaves the others' copies where they are. */
void store_close(struct store *store);
