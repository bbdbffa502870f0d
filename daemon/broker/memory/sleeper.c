#include "daemon/broker/memory/sleeper.h"

#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/backup.h"
#include "daemon/broker/memory/kept.h"
#include "daemon/broker/quota/charge.h"

enum {
    EXCUSED_MS = 100,  /* until one that gave less is asked again */
    TURN_PER_WAKE = 5, /* a turn is at least so many times as long as the wake before it */
    LONGEST_REFUSAL_MS = 5 * 60 * 1000,
};

void sleeper_set_asleep(struct account *account, uint64_t bytes) {
    payer_set_asleep(&account->client->payer, account->memory, bytes);
    client_note_change(account->client);
    if (bytes > 0)
        account_activate(account);
    else
        account->sleep.wake_began_ms = 0;
}

void sleeper_receive(struct account *account, const Wire__Sleeper *said) {
    struct sleeper *sleeper = &account->sleep;
    struct memory *memory = account->memory;
    struct client *client = account->client;
    if (list_is_empty(&sleeper->link)) {
        list_append(&memory->sleep.sleepers, &sleeper->link);
        sleeper_begin_turn(account);
    }
    sleeper->is_gated = said->is_gated;
    sleeper->consented = said->consented;
    sleeper->resident = said->resident;
    text_clean(sleeper->reason, sizeof sleeper->reason, said->reason);
    if (!client->listing) {
        memory->sleep.copied_out +=
            min_u64(excess(said->copied_out, sleeper->copied_out), BYTES_MAX);
        memory->sleep.copied_in += min_u64(excess(said->copied_in, sleeper->copied_in), BYTES_MAX);
    }
    sleeper->copied_out = said->copied_out;
    sleeper->copied_in = said->copied_in;
    client->sleep.heard_ms = memory->broker->now_ms;
    uint64_t most = account_asleep(account);
    if (client->listing && said->asleep > most) {
        const uint64_t more = excess(min_u64(said->asleep, BYTES_MAX), most);
        orphans_account_for(account, more); /* the roster may still have that as awake */
        most += payer_allowed(&client->payer, memory, more);
    }
    sleeper_set_asleep(account, min_u64(said->asleep, most));
}

uint64_t sleeper_movable(const struct account *account) {
    const struct sleeper *sleeper = &account->sleep;
    /* Where the GPU's memory is the host's, a copy would free nothing. */
    if ((!sleeper->is_gated && !sleeper->consented) || account->memory->device->is_integrated)
        return 0;
    const uint64_t live = account->leased + account->orphaned - account_usage(account).idle;
    return sleeper->is_gated ? excess(live, sleeper->resident) : min_u64(live, sleeper->consented);
}

/* ---- Going to sleep ---- */

void sleeper_ask(struct account *account, uint64_t bytes, uint64_t idle_ms, enum cause cause) {
    struct sleeper *sleeper = &account->sleep;
    struct broker *broker = account->memory->broker;
    if (broker->now_ms > sleeper->refused_ms + account->memory->options.lease_timeout_ms)
        sleeper->refusing_since_ms = sleeper->refused_ms = 0;
    sleeper->ask_id = ++broker->serial;
    sleeper->cause = cause;
    sleeper->asked = bytes;
    sleeper->given = 0;
    sleeper->asked_ms = account->client->sleep.heard_ms = broker->now_ms;
    sleeper->wake_began_ms = 0;
    broker->has_changed = true;
    Wire__Sleep sleep = WIRE__SLEEP__INIT;
    sleep.memory = account->memory->index;
    sleep.bytes = bytes;
    sleep.idle_ms = idle_ms;
    sleep.drain_ms = account->memory->options.answer_timeout_ms / 2;
    client_send(account->client, &WIRE_MESSAGE(SLEEP, sleep, sleeper->ask_id, &sleep), -1);
}

bool sleeper_is_answering(const struct account *account) {
    const struct memory *memory = account->memory;
    return account->sleep.ask_id && !is_due(memory->broker, account->client->sleep.heard_ms +
                                                                memory->options.answer_timeout_ms);
}

bool sleeper_is_stuck(const struct account *account, uint64_t since_ms) {
    const struct sleeper *sleeper = &account->sleep;
    const struct memory *memory = account->memory;
    if (sleeper->ask_id && !sleeper_is_answering(account))
        return excess(memory->broker->now_ms, max_u64(account->client->sleep.heard_ms, since_ms)) >=
               memory->options.lease_timeout_ms;
    return excess(sleeper->refused_ms, max_u64(sleeper->refusing_since_ms, since_ms)) >=
           LONGEST_REFUSAL_MS;
}

void sleeper_count(struct account *account, uint64_t bytes) {
    account->sleep.refusing_since_ms = account->sleep.refused_ms = 0;
    account->sleep.given += bytes;
    account->client->sleep.heard_ms = account->memory->broker->now_ms;
    sleeper_set_asleep(account, account_asleep(account) + bytes);
}

void sleeper_finish(struct account *account, const char *excuse) {
    struct sleeper *sleeper = &account->sleep;
    const uint64_t now_ms = account->memory->broker->now_ms;
    const bool was_excused = sleeper->excuse[0];
    sleeper->ask_id = 0;
    text_clean(sleeper->excuse, sizeof sleeper->excuse, excuse);
    if (sleeper->given < sleeper->asked)
        sleeper->quiet_until_ms = now_ms + EXCUSED_MS;
    if (sleeper->given == 0) {
        sleeper->refusing_since_ms =
            sleeper->refused_ms ? sleeper->refusing_since_ms : sleeper->asked_ms;
        sleeper->refused_ms = now_ms;
    }
    /* One that goes on refusing is one event. */
    if (sleeper->given == 0 && was_excused)
        return;
    struct error detail;
    error_set(&detail, 0, "was asked to put %s to sleep%s%s", BYTES(sleeper->asked),
              sleeper->excuse[0] ? "; " : "", sleeper->excuse);
    event_of_account(
        account, (struct event_details){.cause = sleeper->given ? sleeper->cause : SLEEP_REFUSED,
                                        .size = sleeper->given,
                                        .duration_ms = now_ms - sleeper->asked_ms,
                                        .detail = detail.text});
}

/* ---- Waking ---- */

static void give_turn(struct account *account) {
    const struct memory *memory = account->memory;
    account->client->sleep.turn_until_ms =
        time_after(memory->broker->now_ms,
                   max_u64(memory->options.sleep_turn_ms, TURN_PER_WAKE * account->sleep.wake_ms));
}

void sleeper_begin_turn(struct account *account) {
    if (account->client->sleep.turn_until_ms <= account->memory->broker->now_ms)
        give_turn(account);
}

/* The time that it waited for a busy program's turn to end is no part of what a wake costs. */
void sleeper_note_woken(const struct waiter *waiter) {
    struct account *account = waiter->account;
    struct sleeper *sleeper = &account->sleep;
    struct memory *memory = account->memory;
    const uint64_t now_ms = memory->broker->now_ms;
    if (!sleeper->wake_began_ms) {
        sleeper->wake_began_ms = waiter->gathering_since_ms;
        sleeper->woken = 0;
    }
    sleeper->woken += waiter->size;
    sleeper->kept = waiter->wake_bytes - waiter->size;
    sleeper->kept_until_ms = now_ms + memory->options.answer_timeout_ms;
    if (sleeper->kept == 0) {
        sleeper->wake_ms = now_ms - sleeper->wake_began_ms;
        sleeper->wake_began_ms = 0;
        memory->sleep.wakes++;
        memory->sleep.wake_ms += sleeper->wake_ms;
        event_of_account(account,
                         (struct event_details){SLEEP_WOKE, sleeper->woken, sleeper->wake_ms,
                                                "has its memory back", NULL});
    }
    sleeper_set_asleep(account, excess(account_asleep(account), waiter->size));
    give_turn(account);
}

uint64_t sleepers_kept(struct memory *memory) {
    uint64_t bytes = 0;
    LIST_FOR_EACH (struct account, account, &memory->sleep.sleepers, sleep.link) {
        if (account->sleep.kept > 0 && is_due(memory->broker, account->sleep.kept_until_ms))
            account->sleep.kept = 0;
        bytes += account->sleep.kept;
    }
    return bytes;
}

/* ---- The end ---- */

void sleepers_end_session(struct client *client) {
    list_remove(&client->sleep.wanted.link);
    list_remove(&client->sleep.command.link);
    FOR_EACH_MEMORY (memory, client->broker) {
        struct sleeper *sleeper = &client->accounts[memory->index].sleep;
        sleeper->ask_id = sleeper->consented = sleeper->kept = 0;
        sleeper->is_gated = false;
    }
}

void sleepers_forget(struct client *client) {
    backup_set(client, 0);
    FOR_EACH_MEMORY (memory, client->broker) {
        payer_set_asleep(&client->payer, memory, 0);
        list_remove(&client->accounts[memory->index].sleep.link);
    }
}
