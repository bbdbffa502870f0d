#include "daemon/broker/schedule/passing.h"

#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/quota/charge.h"
#include "daemon/broker/schedule/naming.h"

#define NO_TICKET UINT64_MAX

/* Whether those ahead may depend on what it holds there. A job needs all its GPUs, and whoever
 * waits in a memory of another kind may hold what they need. */
static bool may_be_wanted(const struct memory *memory, const struct memory *asked) {
    if (memory->device->kind == asked->device->kind)
        return true;
    LIST_FOR_EACH (struct waiter, other, &memory->waiters, link)
        if (other->has_waited)
            return true;
    return false;
}

/* A buffer is freed, or may be evicted, only once it is closed. Those ahead may also wait for a
 * holder that waits for a buffer which this client writes. */
static bool has_wanted_buffer(struct client *client, const struct memory *asked) {
    MAP_FOR_EACH (struct opening, opening, &client->openings, entry)
        if (opening->buffer->charged > buffer_fixed_bytes(opening->buffer) &&
            may_be_wanted(opening->buffer->memory, asked))
            return true;
    return client->openings.count > 0 && naming_awaits(client);
}

static bool holds_wanted(const struct quota *quota, const struct memory *asked) {
    FOR_EACH_MEMORY (memory, quota->broker) {
        const struct allowance *allowance = &quota->allowances[memory->index];
        if ((allowance->used || allowance->reserve) && may_be_wanted(memory, asked))
            return true;
    }
    return false;
}

/* The oldest of its own and its jobs', as far as they hold something that is wanted. */
static uint64_t ticket_of(const struct account *account) {
    struct client *client = account->client;
    uint64_t ticket = NO_TICKET;
    if (client->job && holds_wanted(client->job, account->memory))
        ticket = client->job->ticket;
    FOR_EACH_QUOTA (quota, &client->payer)
        if (quota_is_transient(quota) && quota->ticket < ticket &&
            holds_wanted(quota, account->memory))
            ticket = quota->ticket;
    return ticket;
}

void passing_note_holder(struct waiter *waiter) {
    uint64_t ticket = ticket_of(waiter->account);
    if (ticket == NO_TICKET)
        ticket = ++waiter->payer->broker->serial;
    waiter->payer->ticket = ticket;
    if (waiter->job)
        waiter->job->ticket = ticket;
    FOR_EACH_QUOTA (quota, waiter->payer)
        quota->ticket = ticket;
}

bool passing_is_free(const struct account *account, const struct waiter *first) {
    return ticket_of(account) < first->ticket || account->client == first->account->client ||
           has_wanted_buffer(account->client, account->memory);
}

uint64_t passing_allowance(const struct waiter *first) {
    const struct account *account = first->account;
    return excess(memory_usable(account->memory),
                  max_u64(waiter_bytes(first, first->min_size), first->wake_bytes) +
                      account_held(account) + first->lasting_bytes);
}

uint64_t passing_held(const struct waiter *first) {
    const struct memory *memory = first->account->memory;
    uint64_t bytes = 0;
    LIST_FOR_EACH (struct payer, payer, &memory->broker->payers, link)
        if (payer->ticket > first->ticket && payer != first->payer)
            bytes += payer->used[memory->index];
    return bytes;
}

uint64_t passing_room(const struct account *account) {
    LIST_FOR_EACH (struct waiter, first, &account->memory->waiters, link)
        if (first->ticket == account->memory->first_ticket)
            return passing_is_free(account, first)
                       ? UINT64_MAX
                       : excess(passing_allowance(first), passing_held(first));
    return UINT64_MAX;
}
