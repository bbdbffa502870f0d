/* Whether the books balance. For tests. */
#include <stdlib.h>

#include "common/log.h"
#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/quota/quota.h"

#define VERIFY(condition)                                                                          \
    ((condition) ? (void)0 : (log_error("the books are wrong: %s", #condition), abort()))

static void check_account(const struct account *account) {
    uint64_t leased = 0, pending = 0, count = 0, closing = 0;
    LIST_FOR_EACH (struct segment, segment, &account->leases, place_link) {
        const struct import *import = import_find(segment, account);
        VERIFY(segment->state == SEGMENT_LEASED && segment->holder == account && import &&
               !import->closing);
        VERIFY(identity_in_domain(account->client->payer.identity, segment->domain));
        leased += segment->size;
        count++;
    }
    for (unsigned s = 0; s < WIRE_SLOTS_MAX; s++) {
        if (!account->slots[s])
            continue;
        LIST_FOR_EACH (struct segment, segment, &account->slots[s]->segments, place_link) {
            VERIFY(segment->state == SEGMENT_PENDING && account->slots[s]->busy);
            pending += segment->size;
            count++;
        }
    }
    LIST_FOR_EACH (struct import, import, &account->imports, account_link)
        closing += import->closing;
    uint64_t charged = leased + pending + account->orphaned;
    LIST_FOR_EACH (struct waiter, waiter, &account->memory->waiters, link)
        if (waiter->allocating && waiter->payer == &account->client->payer)
            charged += waiter->allocating->size;
    VERIFY(charged == account->client->payer.used[account->memory->index]);
    VERIFY(leased == account->leased && pending == account->pending);
    VERIFY(count == account->segment_count && closing == account->unmaps_owed);
}

static uint64_t credible_orphans(const struct account *account) {
    uint64_t bytes = account->unlisted.credible;
    MAP_FOR_EACH (struct orphan, orphan, &account->client->orphans, key)
        bytes += orphan->account == account ? orphan->credible : 0;
    return bytes;
}

static void check_memory(struct memory *memory) {
    uint64_t reserved = 0, leased = 0, pending = 0, orphaned = 0, published = 0, local = 0;
    for (unsigned state = 0; state < SEGMENT_STATES; state++) {
        uint64_t bytes = 0;
        LIST_FOR_EACH (struct segment, segment, &memory->segments[state], state_link) {
            VERIFY(segment->state == state && (!segment->tainted || state >= SEGMENT_RETIRING));
            VERIFY(state != SEGMENT_FREEING || list_is_empty(&segment->imports));
            VERIFY(state != SEGMENT_RETIRING || !list_is_empty(&segment->imports));
            VERIFY(!segment_is_local(segment) || state == SEGMENT_LEASED);
            bytes += segment->size;
            local += segment_is_local(segment) ? segment->size : 0;
        }
        VERIFY(bytes == memory->bytes[state]);
        reserved += bytes;
    }
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        check_account(account);
        leased += account->leased;
        pending += account->pending;
        orphaned += credible_orphans(account);
    }
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link) {
        VERIFY((buffer->state == BUFFER_DRAFT) == (buffer->writer != NULL));
        VERIFY(buffer->state == BUFFER_PUBLISHED ? buffer->segment != NULL : buffer->users > 0);
        published += buffer->segment ? buffer->segment->size : 0;
        orphaned += buffer->orphaned;
    }
    VERIFY(reserved == memory->reserved && reserved <= memory->capacity + memory->overhang);
    VERIFY(published == memory->bytes[SEGMENT_PUBLISHED] && local == memory->local);
    VERIFY(charges_balance(memory));
    VERIFY(leased == memory->bytes[SEGMENT_LEASED] && pending == memory->bytes[SEGMENT_PENDING]);
    VERIFY(orphaned == memory->orphaned);
}

void broker_check(struct broker *broker) {
    for (unsigned i = 0; i < broker->memory_count; i++)
        check_memory(&broker->memories[i]);
}
