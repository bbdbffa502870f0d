#include "daemon/broker/requests/trim.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/cache.h"
#include "daemon/broker/schedule/reclaim.h"
#include "daemon/broker/schedule/shrink.h"

struct trim {
    struct list link;
    struct client *client;
    uint64_t request_id, round, deadline_ms;
    struct memory *first, *end;
    bool cache_only;
    uint64_t freed_before;
};

static uint64_t freed_so_far(const struct trim *trim) {
    uint64_t bytes = 0;
    for (const struct memory *memory = trim->first; memory < trim->end; memory++)
        bytes += memory->counts.freed_bytes;
    return bytes;
}

int trim_request(struct client *client, uint64_t request_id, const Wire__Trim *request) {
    struct broker *broker = client->broker;
    struct memory *first = broker->memories, *end = first + broker->memory_count;
    if (!client_is_admin(client, request_id, "trim"))
        return 0;
    if (client->trim) {
        client_refuse(client, request_id, -EBUSY, "this session's last trim is not finished");
        return 0;
    }
    if (request->memory[0]) {
        while (first < end && !memory_is_named(first, request->memory))
            first++;
        if (first == end) {
            struct error report;
            client_refuse(client, request_id, memory_say_unknown(broker, request->memory, &report),
                          report.text);
            return 0;
        }
        while (!memory_is_named(end - 1, request->memory)) /* GPUs are side by side */
            end--;
    }
    struct trim *trim = malloc(sizeof *trim);
    if (!trim)
        return -ENOMEM;
    *trim = (struct trim){.client = client,
                          .request_id = request_id,
                          .round = ++broker->serial,
                          .first = first,
                          .end = end,
                          .cache_only = request->cache_only};
    trim->freed_before = freed_so_far(trim);
    for (struct memory *memory = first; memory < end; memory++)
        trim->deadline_ms =
            max_u64(trim->deadline_ms, broker->now_ms + memory->options.lease_timeout_ms);
    list_append(&broker->trims, &trim->link);
    client->trim = trim;
    return 0;
}

void trim_cancel(struct client *client) {
    if (!client->trim)
        return;
    list_remove(&client->trim->link);
    free(client->trim);
    client->trim = NULL;
}

static bool has_more_coming(const struct trim *trim, const struct memory *memory) {
    if (retiring_soon(memory) > 0 || cache_evictable(memory) > 0)
        return true;
    const struct prospects prospects = reclaim_prospects(memory, (struct reclaim_scope){0});
    return !trim->cache_only && prospects.soon + prospects.late > 0;
}

static void finish(struct trim *trim) {
    Wire__Trimmed trimmed = WIRE__TRIMMED__INIT;
    trimmed.freed = freed_so_far(trim) - trim->freed_before;
    for (const struct memory *memory = trim->first; memory < trim->end; memory++) {
        trimmed.remaining += memory->reserved - memory->bytes[SEGMENT_LEASED] -
                             memory->bytes[SEGMENT_ALLOCATING] - memory->bytes[SEGMENT_PUBLISHED];
        LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link)
            trimmed.remaining += trim->cache_only ? 0 : account_usage(account).idle;
    }
    client_send(trim->client, &WIRE_MESSAGE(TRIMMED, trimmed, trim->request_id, &trimmed), -1);
    trim_cancel(trim->client);
}

void trims_advance(struct broker *broker) {
    LIST_FOR_EACH (struct trim, trim, &broker->trims, link) {
        bool more = false;
        for (struct memory *memory = trim->first; memory < trim->end; memory++) {
            if (!trim->cache_only) {
                reclaim_everything(memory, trim->round);
                more |= shrink_everything(memory, (struct reclaim_scope){.round = trim->round},
                                          RECLAIM_TRIM);
            }
            if (!memory->gathering)
                cache_evict(memory, UINT64_MAX);
            more |= has_more_coming(trim, memory);
        }
        if (!more || is_due(broker, trim->deadline_ms))
            finish(trim);
    }
}
