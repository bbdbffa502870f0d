#include "daemon/broker/memory/kept.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/memory/credit.h"
#include "daemon/broker/memory/roster.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/quota/quota.h"

/* Gives it another size. With 0 it counts for nothing. */
static void resize(struct orphan *orphan, uint64_t size, uint64_t credible) {
    struct account *account = orphan->account;
    account->orphaned += size - orphan->size;
    account->memory->orphaned += credible - orphan->credible;
    payer_charge(&account->client->payer, account->memory, size - orphan->size);
    orphan->size = size;
    orphan->credible = credible;
    client_note_change(account->client);
}

static void forget_orphan(struct client *client, struct orphan *orphan) {
    resize(orphan, 0, 0);
    map_remove(&client->orphans, &orphan->key);
    free(orphan);
}

void orphans_unlist(struct client *client) {
    MAP_FOR_EACH (struct orphan, orphan, &client->orphans, key) {
        struct orphan *unlisted = &orphan->account->unlisted;
        resize(unlisted, unlisted->size + orphan->size, unlisted->credible + orphan->credible);
        forget_orphan(client, orphan);
    }
    map_clear(&client->orphans);
}

void orphans_recall(struct account *account, uint64_t bytes) {
    resize(&account->unlisted, 0, 0);
    resize(&account->unlisted, bytes,
           payer_allowed(&account->client->payer, account->memory, bytes));
    if (bytes > 0)
        account_activate(account);
}

void orphans_account_for(struct account *account, uint64_t bytes) {
    struct orphan *unlisted = &account->unlisted;
    resize(unlisted, excess(unlisted->size, bytes), excess(unlisted->credible, bytes));
}

static void forget_unlisted(struct client *client) {
    for (unsigned i = 0; i < client->broker->memory_count; i++)
        resize(&client->accounts[i].unlisted, 0, 0);
    client_end_awaiting(client);
}

void orphans_forget(struct client *client) {
    orphans_unlist(client);
    forget_unlisted(client);
}

static struct orphan *orphan_by_id(struct client *client, uint64_t instance, uint64_t id) {
    return MAP_FIND(&client->orphans, instance + id, struct orphan, key);
}

void orphan_close(struct client *client, const Wire__Unmapped *unmapped) {
    struct orphan *orphan = orphan_by_id(client, unmapped->instance, unmapped->segment);
    if (orphan) {
        (unmapped->is_asleep ? sleeper_count : reclaim_count)(orphan->account, orphan->size);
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
    *orphan = (struct orphan){.account = account};
    orphans_account_for(account, kept->size);
    /* Or a process without the GPU could fill it by its word alone. */
    resize(orphan, kept->size,
           account->admission.missing ? 0
                                      : payer_allowed(&client->payer, account->memory, kept->size));
    map_insert(&client->orphans, &orphan->key, kept->instance + kept->segment);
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
    if (kept->more) {
        for (unsigned i = 0; i < client->broker->memory_count; i++)
            roster_note_growth(&client->accounts[i]);
        return 0;
    }
    for (unsigned i = 0; i < client->broker->memory_count; i++)
        LIST_FOR_EACH (struct import, import, &client->accounts[i].imports, account_link)
            if (!import->kept)
                import_clear(import);
    buffers_close(client, false);
    forget_unlisted(client);
    client->listing = false;
    if (client->orphans.count > 0 || client->openings.count > 0)
        roster_write(client);
    for (unsigned i = 0; i < client->broker->memory_count; i++)
        credits_update_around(&client->accounts[i]);
    return 0;
}
