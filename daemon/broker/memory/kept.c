#include "daemon/broker/memory/kept.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/quota/quota.h"

static void forget_orphan(struct client *client, struct orphan *orphan) {
    orphan->account->orphaned -= orphan->size;
    orphan->account->memory->orphaned -= orphan->credible;
    payer_refund(&client->payer, orphan->account->memory, orphan->size);
    map_remove(&client->orphans, &orphan->key);
    free(orphan);
}

void orphans_forget(struct client *client) {
    MAP_FOR_EACH (struct orphan, orphan, &client->orphans, key)
        forget_orphan(client, orphan);
    map_clear(&client->orphans);
}

static struct orphan *orphan_by_id(struct client *client, uint64_t instance, uint64_t id) {
    return MAP_FIND(&client->orphans, instance + id, struct orphan, key);
}

void orphan_close(struct client *client, uint64_t instance, uint64_t id) {
    struct orphan *orphan = orphan_by_id(client, instance, id);
    if (orphan) {
        reclaim_count(orphan->account, orphan->size);
        forget_orphan(client, orphan);
    }
}

static int keep_orphan(struct client *client, const Wire__Kept__Segment *kept,
                       struct error *error) {
    struct account *account = account_in(client, kept->memory, error);
    if (!account)
        return -EBADMSG;
    if (!is_segment_size(kept->size) || account->orphaned + kept->size > BYTES_MAX ||
        client->orphans.count >= CLIENT_SEGMENTS_MAX ||
        orphan_by_id(client, kept->instance, kept->segment))
        return error_set(error, -EBADMSG, "it lists segments that it cannot have");
    struct orphan *orphan = malloc(sizeof *orphan);
    if (!orphan)
        return -ENOMEM;
    *orphan = (struct orphan){.account = account, .size = kept->size};
    /* Or a process without the GPU could fill it by its word alone. */
    if (!account->admission.missing)
        orphan->credible = payer_allowed(&client->payer, account->memory, kept->size);
    map_insert(&client->orphans, &orphan->key, kept->instance + kept->segment);
    account->orphaned += kept->size;
    account->memory->orphaned += orphan->credible;
    payer_charge(&client->payer, account->memory, kept->size);
    return 0;
}

/* All of the list's, or none. */
static int keep_orphans(struct client *client, const Wire__Kept *kept, struct error *error) {
    const uint64_t ours = client->broker->instance;
    for (size_t i = 0; i < kept->n_segments; i++) {
        const int r =
            kept->segments[i]->instance == ours ? 0 : keep_orphan(client, kept->segments[i], error);
        if (r == 0)
            continue;
        for (size_t j = 0; j < i; j++) {
            const Wire__Kept__Segment *segment = kept->segments[j];
            if (segment->instance != ours)
                forget_orphan(client, orphan_by_id(client, segment->instance, segment->segment));
        }
        return r;
    }
    return 0;
}

int kept_receive(struct client *client, const Wire__Kept *kept, struct error *error) {
    int r = buffers_keep(client, kept, error);
    if (r < 0 || (r = keep_orphans(client, kept, error)) < 0)
        return r;
    for (size_t i = 0; i < kept->n_segments; i++) {
        const Wire__Kept__Segment *segment = kept->segments[i];
        struct import *import = import_by_id(client, segment->segment);
        if (segment->instance != client->broker->instance)
            account_activate(&client->accounts[segment->memory]);
        else if (import)
            import->kept = true;
    }
    if (kept->more)
        return 0;
    for (unsigned i = 0; i < client->broker->memory_count; i++)
        LIST_FOR_EACH (struct import, import, &client->accounts[i].imports, account_link)
            if (!import->kept)
                import_clear(import);
    buffers_close(client, false);
    client->listing = false;
    return 0;
}
