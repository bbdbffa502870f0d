#include "daemon/broker/memory/giveback.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/memory/slot.h"

/* A client that waits until its unwanted segments are the driver's. */
struct give_back {
    struct list link;
    struct account *account;
    uint64_t request_id, deadline_ms;
    bool is_patient;
};

static void make_unwanted(struct segment *segment, struct account *giver) {
    list_remove(&segment->left_link);
    if (segment->memory->keeps_warm && !segment->tainted)
        return;
    segment->giver = giver;
    list_append(&segment->memory->unwanted, &segment->left_link);
}

void segment_note_left(struct segment *segment, struct account *holder, bool for_driver) {
    if (for_driver || !holder)
        make_unwanted(segment, holder);
    else
        list_move(&holder->left, &segment->left_link);
}

static void give_all_left(struct account *account) {
    LIST_FOR_EACH (struct segment, segment, &account->left, left_link)
        make_unwanted(segment, account);
}

static void forget_giver(const struct account *account) {
    LIST_FOR_EACH (struct segment, segment, &account->memory->unwanted, left_link)
        segment->giver = segment->giver == account ? NULL : segment->giver;
}

/* An exit that leaves nothing behind is no event. */
static void note_death(const struct account *account) {
    const uint64_t held = account_held(account);
    if (list_is_empty(&account->memory_link) || !account->client->page ||
        client_is_absent(account->client))
        return;
    const bool has_exited = atomic_load(&account->client->page->is_exiting);
    if (has_exited && held == 0)
        return;
    struct error detail;
    error_set(&detail, 0, "%s, with %s live",
              has_exited ? "exited" : "ended by a signal, _exit() or exec()",
              BYTES(account_usage(account).live));
    event_of_account(account,
                     (struct event_details){.cause = has_exited ? DEATH_EXIT : DEATH_ABRUPT,
                                            .size = held,
                                            .detail = detail.text});
}

/* Nothing proves that its kernels have stopped, so what it held is never recached. */
static void let_go(struct account *account) {
    if (!account->has_ended)
        note_death(account);
    account->has_ended = true;
    LIST_FOR_EACH (struct import, import, &account->imports, account_link)
        import_clear(import);
    for (unsigned s = 0; s < WIRE_SLOTS_MAX; s++) {
        if (account->slots[s])
            slot_disown(account->memory, account->slots[s]);
        account->slots[s] = NULL;
    }
}

void account_abandon(struct account *account) {
    let_go(account);
    give_all_left(account);
    forget_giver(account);
}

int give_back_request(struct account *account, uint64_t request_id, const Wire__GiveBack *request) {
    struct memory *memory = account->memory;
    if (account->give_backs >= WIRE_LEASES_MAX) {
        client_refuse(account->client, request_id, -EBUSY, BROKER_TOO_MANY_REQUESTS);
        return 0;
    }
    struct give_back *give_back = malloc(sizeof *give_back);
    if (!give_back)
        return -ENOMEM;
    *give_back = (struct give_back){
        .account = account,
        .request_id = request_id,
        .is_patient = request->wait_ms > 0,
        .deadline_ms =
            memory->broker->now_ms + min_u64(request->wait_ms, memory->options.lease_timeout_ms)};
    list_append(&memory->give_backs, &give_back->link);
    account->give_backs++;
    if (request->is_last)
        let_go(account);
    give_all_left(account);
    return 0;
}

/* What was waited for once in vain delays no later trim. */
static void end(struct give_back *give_back) {
    if (--give_back->account->give_backs == 0 && give_back->is_patient)
        forget_giver(give_back->account);
    list_remove(&give_back->link);
    free(give_back);
}

void give_back_cancel(const struct account *account) {
    LIST_FOR_EACH (struct give_back, give_back, &account->memory->give_backs, link)
        if (give_back->account == account)
            end(give_back);
}

/* The giver's own unmap may only be waiting for its kernels. Another's may never come. */
static bool is_on_its_way(const struct segment *segment) {
    LIST_FOR_EACH (struct import, import, &segment->imports, segment_link)
        if (import->account != segment->giver && account_cannot_unmap(import->account))
            return false;
    return segment->state != SEGMENT_CACHED || !segment->memory->gathering;
}

static bool has_more_coming(const struct account *account) {
    LIST_FOR_EACH (struct segment, segment, &account->memory->unwanted, left_link)
        if (segment->giver == account && is_on_its_way(segment))
            return true;
    return false;
}

void give_backs_advance(struct memory *memory) {
    LIST_FOR_EACH (struct segment, segment, &memory->unwanted, left_link)
        if (segment->state == SEGMENT_CACHED && !memory->gathering && !segment_is_pinned(segment))
            segment_retire(segment);
    LIST_FOR_EACH (struct give_back, give_back, &memory->give_backs, link) {
        if (has_more_coming(give_back->account) && !is_due(memory->broker, give_back->deadline_ms))
            continue;
        client_confirm(give_back->account->client, give_back->request_id);
        end(give_back);
    }
}
