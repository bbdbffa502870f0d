#include "daemon/broker/requests/fresh_stats.h"

#include <errno.h>

#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/outside.h"
#include "daemon/broker/requests/stats.h"

enum { PATIENCE_MS = 500 }; /* a GPU that hangs is what an operator most wants to look at */

static bool is_measured(struct broker *broker, uint64_t ticket) {
    bool is_known = true;
    FOR_EACH_MEMORY (memory, broker)
        is_known &= outside_is_known(memory, ticket);
    return is_known;
}

int fresh_stats_request(struct client *client, uint64_t request_id) {
    struct broker *broker = client->broker;
    const uint64_t ticket = ++broker->serial;
    if (!list_is_empty(&client->stats.link) || is_measured(broker, ticket))
        return stats_send(client, request_id);
    client->stats.request_id = request_id;
    client->stats.ticket = ticket;
    client->stats.deadline_ms = broker->now_ms + PATIENCE_MS;
    list_append(&broker->stats_askers, &client->stats.link);
    return 0;
}

void fresh_stats_advance(struct broker *broker) {
    LIST_FOR_EACH (struct client, client, &broker->stats_askers, stats.link) {
        if (!is_measured(broker, client->stats.ticket) &&
            !is_due(broker, client->stats.deadline_ms))
            continue;
        list_remove(&client->stats.link);
        if (stats_send(client, client->stats.request_id) < 0)
            client_refuse(client, client->stats.request_id, -ENOMEM, BROKER_NO_MEMORY);
    }
}
