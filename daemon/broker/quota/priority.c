#include "daemon/broker/quota/priority.h"

#include "common/priority.h"
#include "daemon/broker/quota/charge.h"

struct choice {
    const struct quota *quota;
    int32_t value;
};

/* No group is inside another, so of those the highest counts. */
static void consider(struct choice *choice, const struct quota *quota, int32_t value) {
    const struct quota *best = choice->quota;
    if (value != PRIORITY_UNSET &&
        (!best || (quota->kind == QUOTA_GROUP && best->kind == QUOTA_GROUP
                       ? value > choice->value
                       : quota_is_narrower(quota, best))))
        *choice = (struct choice){quota, value};
}

int32_t payer_max_priority(const struct payer *payer) {
    struct choice choice = {.value = payer->broker->default_max_priority};
    FOR_EACH_QUOTA (quota, payer)
        consider(&choice, quota, quota->max_priority);
    return choice.value == PRIORITY_UNSET ? PRIORITY_MAX : choice.value;
}

int32_t payer_priority(const struct payer *payer) {
    struct choice choice = {.value = payer->broker->default_priority};
    if (payer->job)
        consider(&choice, payer->job, payer->job->priority);
    FOR_EACH_QUOTA (quota, payer)
        consider(&choice, quota, quota->priority);
    const int32_t wanted = choice.value == PRIORITY_UNSET ? 0 : choice.value,
                  ceiling = payer_max_priority(payer);
    return wanted < ceiling ? wanted : ceiling;
}

void priorities_update(struct broker *broker) {
    LIST_FOR_EACH (struct client, client, &broker->clients, link)
        client->priority = payer_priority(&client->payer);
}
