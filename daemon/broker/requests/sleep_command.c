#include "daemon/broker/requests/sleep_command.h"

#include <errno.h>

#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/quota/charge.h"

static bool is_meant(const struct account *account, const struct client *asker) {
    const struct client *client = account->client;
    const uint32_t pid = asker->sleep.command.pid;
    bool is_named = client->pid == pid;
    FOR_EACH_QUOTA (quota, &client->payer)
        is_named |= quota->kind == QUOTA_JOB && quota->payer.identity->pid == pid;
    return is_named && client->session && !client->listing &&
           identity_may_see(asker->payer.identity, client->payer.identity->principal);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator takes none */
#define FOR_EACH_MEANT(item, asker)                                                                \
    FOR_EACH_MEMORY (item##_memory, (asker)->broker)                                               \
        LIST_FOR_EACH (struct account, item, &item##_memory->sleep.sleepers, sleep.link)           \
            if (is_meant(item, asker))
/* NOLINTEND(bugprone-macro-parentheses) */

static void tell(struct account *account, bool is_asleep) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    if (is_asleep && !account->sleep.ask_id && sleeper_movable(account) > 0)
        sleeper_ask(account, sleeper_movable(account), 0, SLEEP_COMMAND);
    else if (!is_asleep && account_asleep(account) > 0)
        client_send(account->client, &WIRE_MESSAGE(WAKE, wake, 0, &empty), -1);
}

void sleep_command(struct client *asker, uint64_t request_id, const Wire__SetAsleep *command) {
    if (!list_is_empty(&asker->sleep.command.link)) {
        client_refuse(asker, request_id, -EBUSY, BROKER_TOO_MANY_REQUESTS);
        return;
    }
    asker->sleep.command.request_id = request_id;
    asker->sleep.command.since_ms = asker->broker->now_ms;
    asker->sleep.command.pid = command->pid;
    asker->sleep.command.is_asleep = command->is_asleep;
    list_append(&asker->broker->sleep.commanders, &asker->sleep.command.link);
    FOR_EACH_MEANT (account, asker)
        tell(account, command->is_asleep);
}

/* Each returns 0, -EAGAIN to go on waiting, or a refusal. */
static int judge_sleep(const struct account *account, struct error *report) {
    const struct sleeper *sleeper = &account->sleep;
    if (sleeper_is_answering(account))
        return -EAGAIN;
    if (!sleeper->ask_id && (account_asleep(account) > 0 || account_held(account) == 0))
        return 0;
    return error_set(report, -EBUSY, "pid %u (%s) stays awake in %s: %s", account->client->pid,
                     account->client->name, account->memory->device->name,
                     sleeper->ask_id      ? "it does not answer; resume it if it is stopped"
                     : sleeper->reason[0] ? sleeper->reason
                     : sleeper->excuse[0] ? sleeper->excuse
                                          : "its program has not put a pool to sleep");
}

static int judge_wake(const struct account *account, uint64_t since_ms, struct error *report) {
    const struct memory *memory = account->memory;
    if (account_asleep(account) == 0)
        return 0;
    if (!is_due(memory->broker,
                max_u64(since_ms, account->client->asked_ms) + memory->options.lease_timeout_ms))
        return -EAGAIN;
    return error_set(report, -ENOMEM,
                     "pid %u (%s) still has %s of %s asleep; gpucachectl stats shows whether it "
                     "waits for room",
                     account->client->pid, account->client->name, BYTES(account_asleep(account)),
                     memory->device->name);
}

static int judge(const struct client *asker, struct error *report) {
    bool is_found = false;
    int result = 0;
    FOR_EACH_MEANT (account, asker) {
        const int r = asker->sleep.command.is_asleep
                          ? judge_sleep(account, report)
                          : judge_wake(account, asker->sleep.command.since_ms, report);
        is_found = true;
        result = result == -EAGAIN || r == 0 ? result : r;
    }
    return is_found ? result
                    : error_set(report, -ESRCH,
                                "no process of yours with pid %u can sleep; start it with "
                                "gpucachectl run --swap, or give its pool swap=on",
                                asker->sleep.command.pid);
}

void sleep_commands_advance(struct broker *broker) {
    LIST_FOR_EACH (struct client, asker, &broker->sleep.commanders, sleep.command.link) {
        struct error report;
        const int r = judge(asker, &report);
        if (r == -EAGAIN)
            continue;
        list_remove(&asker->sleep.command.link);
        if (r < 0)
            client_refuse(asker, asker->sleep.command.request_id, r, report.text);
        else
            client_confirm(asker, asker->sleep.command.request_id);
    }
}
