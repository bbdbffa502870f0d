#include "daemon/broker/memory/credit.h"

#include "daemon/broker/memory/roster.h"
#include "daemon/broker/quota/charge.h"

static bool has_other_holder(const struct quota *job, const struct account *account) {
    LIST_FOR_EACH (struct membership, member, &job->members, quota_link)
        if (member->payer->is_client && member->payer != &account->client->payer &&
            member->payer->used[account->memory->index] > 0)
            return true;
    return false;
}

static bool is_alone_in_jobs(const struct account *account) {
    FOR_EACH_QUOTA (quota, &account->client->payer) {
        const struct account *credited = quota->allowances[account->memory->index].credited;
        if (quota->kind == QUOTA_JOB &&
            ((credited && credited != account) || has_other_holder(quota, account)))
            return false;
    }
    return true;
}

static bool is_limited(const struct account *account) {
    FOR_EACH_QUOTA (quota, &account->client->payer)
        if (quota_tightest_limit(quota, account->memory) != LIMIT_NONE)
            return true;
    return false;
}

static uint64_t sure_room(struct payer *payer, struct memory *memory) {
    uint64_t room = memory->capacity, reserved = 0, of_others = memory->reservations;
    FOR_EACH_QUOTA (quota, payer) {
        const struct allowance *allowance = &quota->allowances[memory->index];
        const bool is_own = quota_is_transient(quota);
        if (is_own && payer_draws_on(payer, quota, memory)) {
            reserved = max_u64(reserved, excess(allowance->reserve, allowance->drawn));
            of_others -= allowance->reserve;
        }
        if (is_own && quota_limit(quota, memory) != LIMIT_NONE)
            room = min_u64(room, payer_room_in(payer, quota, memory, memory));
    }
    uint64_t sure = of_others > 0 ? reserved : room;
    FOR_EACH_QUOTA (quota, payer)
        if (quota_tightest_limit(quota, memory) <
            (quota_is_transient(quota) ? quota_limit(quota, memory) : LIMIT_NONE))
            sure = reserved;
    return min_u64(sure, room);
}

/* As if it held nothing: it is not told again when it frees something. */
static uint64_t work_out(const struct account *account) {
    struct memory *memory = account->memory;
    struct payer *payer = &account->client->payer;
    if (!is_limited(account))
        return LIMIT_NONE;
    if (!is_alone_in_jobs(account))
        return 0;
    const uint64_t used = payer->used[memory->index];
    payer_refund(payer, memory, used);
    const uint64_t credit = sure_room(payer, memory);
    payer_charge(payer, memory, used);
    return credit;
}

void credit_set_holder(struct account *account, bool has_credit) {
    FOR_EACH_QUOTA (quota, &account->client->payer) {
        struct account **credited = &quota->allowances[account->memory->index].credited;
        if (quota->kind == QUOTA_JOB && (has_credit || *credited == account))
            *credited = has_credit ? account : NULL;
    }
}

static bool is_some(uint64_t credit) {
    return credit > 0 && credit != LIMIT_NONE;
}

/* Returns whether it has changed. */
static bool renew(struct account *account) {
    const uint64_t before = account->credit;
    account->credit = work_out(account);
    credit_set_holder(account, is_some(account->credit));
    return account->credit != before;
}

static void list_credits(const struct client *client, struct credit_list *credits) {
    wire__credits__init(&credits->body);
    credits->body.credits = credits->list;
    FOR_EACH_MEMORY (memory, client->broker) {
        if (client->accounts[memory->index].credit == LIMIT_NONE)
            continue;
        Wire__Credits__Credit *entry = &credits->entries[memory->index];
        wire__credits__credit__init(entry);
        entry->kind = memory->device->kind;
        entry->uuid = (ProtobufCBinaryData){WIRE_UUID_BYTES, (uint8_t *)memory->device->uuid};
        entry->bytes = client->accounts[memory->index].credit;
        credits->list[credits->body.n_credits++] = entry;
    }
}

void credits_begin(struct client *client, struct credit_list *credits) {
    /* What it has done with an earlier credit is not known until it has listed that. */
    FOR_EACH_MEMORY (memory, client->broker) {
        struct account *account = &client->accounts[memory->index];
        account->credit = work_out(account);
        if (is_some(account->credit))
            credit_set_holder(account, true);
    }
    list_credits(client, credits);
}

static void tell(struct client *client) {
    struct credit_list credits;
    list_credits(client, &credits);
    roster_write(client);
    client_send(client, &WIRE_MESSAGE(CREDITS, credits, 0, &credits.body), -1);
}

static bool can_be_told(const struct client *client) {
    return client->page && client->session && !client->listing;
}

/* It will allocate nothing more. */
static bool is_ending(const struct client *client) {
    return page_owner_died(client->page) || atomic_load(&client->page->is_exiting);
}

static void update(struct account *account) {
    if (can_be_told(account->client) && renew(account))
        tell(account->client);
}

void credits_update_around(struct account *account) {
    FOR_EACH_QUOTA (quota, &account->client->payer) {
        struct account *credited = quota->allowances[account->memory->index].credited;
        if (credited && !can_be_told(credited->client) && is_ending(credited->client))
            credit_set_holder(credited, false);
        else if (credited && credited != account)
            update(credited);
    }
    update(account);
}

void credits_pass_on(struct client *client) {
    FOR_EACH_QUOTA (quota, &client->payer) {
        if (quota->kind != QUOTA_JOB)
            continue;
        LIST_FOR_EACH (struct membership, member, &quota->members, quota_link)
            for (unsigned i = 0; member->payer->is_client && i < client->broker->memory_count; i++)
                update(&CONTAINER_OF(member->payer, struct client, payer)->accounts[i]);
    }
}

void credits_update_all(struct broker *broker) {
    LIST_FOR_EACH (struct client, client, &broker->clients, link) {
        bool has_changed = false;
        for (unsigned i = 0; i < broker->memory_count && can_be_told(client); i++)
            has_changed |= renew(&client->accounts[i]);
        if (has_changed)
            tell(client);
    }
}

const struct client *credit_absentee(const struct account *account) {
    FOR_EACH_QUOTA (quota, &account->client->payer) {
        const struct account *credited = quota->allowances[account->memory->index].credited;
        if (credited && credited != account && !can_be_told(credited->client) &&
            !is_ending(credited->client))
            return credited->client;
    }
    return NULL;
}
