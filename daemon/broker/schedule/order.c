#include "daemon/broker/schedule/order.h"

#include "daemon/broker/quota/priority.h"

static bool precedes(const struct waiter *a, const struct waiter *b) {
    return a->rank_ms != b->rank_ms ? a->rank_ms < b->rank_ms : a->ticket < b->ticket;
}

void order_insert(struct waiter *waiter) {
    struct memory *memory = waiter->account->memory;
    waiter->priority = payer_priority(waiter->payer);
    waiter->rank_ms =
        (int64_t)waiter->arrival_ms - waiter->priority * (int64_t)memory->options.priority_step_ms;
    /* The next piece of a wake that has been admitted takes the place of what was kept for it. */
    if (waiter->wake_bytes && waiter->account->sleep.kept > 0) {
        waiter->account->sleep.kept = 0;
        waiter->rank_ms = INT64_MIN;
    }
    struct list *next = &memory->waiters;
    while (next->prev != &memory->waiters &&
           precedes(waiter, CONTAINER_OF(next->prev, struct waiter, link)))
        next = next->prev;
    list_append(next, &waiter->link);
}
