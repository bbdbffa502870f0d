#include "daemon/broker/schedule/report.h"

#include <inttypes.h>

#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/backup.h"
#include "daemon/broker/memory/budget.h"
#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/memory/credit.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/quota/rule.h"

enum { HOLDERS_NAMED = 5, OUTSIDERS_NAMED = 3, PINNERS_NAMED = 3 };

static bool is_visible(const struct account *account, const struct waiter *waiter, bool names_all) {
    return names_all ||
           waiter->payer->identity->principal == account->client->payer.identity->principal;
}

static void name_holder(const struct account *account, bool is_asker, struct error *report) {
    const struct usage usage = account_usage(account);
    error_append(report, " pid %u (%s%s) holds %s: %s live, %s idle", account->client->pid,
                 account->client->name, is_asker ? ", this process" : "",
                 BYTES(account_held(account)), BYTES(usage.live), BYTES(usage.idle));
    if (account_asleep(account))
        error_append(report, ", %s more asleep", BYTES(account_asleep(account)));
    if (account->sleep.reason[0] || account->sleep.excuse[0])
        error_append(report, ", staying awake: %s",
                     account->sleep.reason[0] ? account->sleep.reason : account->sleep.excuse);
    if (account->pending)
        error_append(report, ", %s waiting for its kernels", BYTES(account->pending));
    if (account->reclaim_overdue || account_cannot_unmap(account))
        error_append(report, ", %s", account_state(account));
}

static void name_holders(const struct waiter *waiter, const struct quota *within, bool names_all,
                         struct error *report) {
    const struct account *largest[HOLDERS_NAMED + 1] = {0};
    uint64_t hidden = 0;
    LIST_FOR_EACH (struct account, account, &waiter->account->memory->accounts, memory_link) {
        if (within && !payer_is_member(&account->client->payer, within))
            continue;
        if (!is_visible(account, waiter, names_all)) {
            hidden += account_held(account);
            continue;
        }
        size_t place = HOLDERS_NAMED;
        for (; place > 0 &&
               (!largest[place - 1] || account_held(largest[place - 1]) < account_held(account));
             place--)
            largest[place] = largest[place - 1];
        largest[place] = account;
    }
    for (size_t i = 0; i < HOLDERS_NAMED && largest[i] && account_held(largest[i]); i++) {
        error_append(report, "%s", i ? ";" : ". Largest holders:");
        name_holder(largest[i], largest[i] == waiter->account, report);
    }
    if (hidden)
        error_append(report, ". Other users hold %s", BYTES(hidden));
}

static void name_pinners(const struct waiter *waiter, bool names_all, struct error *report) {
    unsigned named = 0;
    LIST_FOR_EACH (struct account, account, &waiter->account->memory->accounts, memory_link) {
        if (!account_cannot_unmap(account))
            continue;
        uint64_t pinned = 0;
        LIST_FOR_EACH (struct import, import, &account->imports, account_link)
            pinned += import->segment->holder ? 0 : import->segment->size;
        if (!pinned || named++ >= PINNERS_NAMED)
            continue;
        if (is_visible(account, waiter, names_all))
            error_append(
                report, ". pid %u (%s) is %s and pins %s that it still has mapped%s",
                account->client->pid, account->client->name, account_state(account), BYTES(pinned),
                account_is_delayed(account) ? ", until its graph capture or its kernels end"
                                            : "; resume or end it");
        else
            error_append(report, ". Another user's process is %s and pins %s",
                         account_state(account), BYTES(pinned));
    }
}

static void name_outsiders(const struct waiter *waiter, bool names_all, struct error *report) {
    const struct memory *memory = waiter->account->memory;
    const struct process_list *outsiders = &memory->outside.processes;
    if (memory->outside.bytes == 0)
        return;
    error_append(report, ". Programs outside gpucache hold %s", BYTES(memory->outside.bytes));
    for (unsigned i = 0, named = 0; i < outsiders->count && named < OUTSIDERS_NAMED; i++) {
        const struct device_process *process = &outsiders->entries[i];
        if (names_all || process->uid == waiter->payer->identity->principal)
            error_append(report, "%s pid %u (%s) %s", named++ ? "," : ":", process->pid,
                         process->name[0] ? process->name : "?", BYTES(process->bytes));
    }
}

static void say_need(const struct waiter *waiter, struct error *report) {
    const bool is_copy = waiter->buffer && waiter->buffer->original;
    error_set(report, 0, "a %s of %s is needed",
              waiter->job          ? "reservation"
              : waiter->wake_bytes ? "wake"
              : is_copy            ? "copy of another user's read-only buffer"
              : waiter->buffer     ? "buffer"
              : waiter->page_size  ? "run of pages"
                                   : "segment",
              BYTES(max_u64(waiter->min_size, waiter->wake_bytes)));
}

static void advise_waiting(const struct waiter *waiter, struct error *report) {
    const char *setting = waiter->job ? "--wait" : "wait_ms";
    if (waiter->wait_until_ms > waiter->arrival_ms)
        error_append(report, "raise %s to wait longer", setting);
    else
        error_append(report, "set %s to wait for it%s", setting,
                     waiter->job || waiter->buffer ? "" : ", as in GPUCACHE_OPTIONS=wait_ms=1min");
}

static bool is_confined(const struct overdraft *overdraft) {
    return overdraft->quota->kind == QUOTA_JOB &&
           quota_limit(overdraft->quota, overdraft->limited) == 0;
}

static void say_limit(const struct waiter *waiter, const struct overdraft *overdraft,
                      bool names_all, struct error *report) {
    const struct memory *memory = waiter->account->memory, *limited = overdraft->limited;
    const struct quota *quota = overdraft->quota;
    uint64_t in_buffers = 0;
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link)
        in_buffers += payer_is_member(&buffer->payer, quota) ? buffer->charged : 0;
    error_append(report, ", and ");
    quota_name(quota, report);
    error_append(
        report, " uses %s of its limit of %s in %s",
        BYTES(quota->allowances[limited->index].used + quota->allowances[limited->index].asleep),
        BYTES(quota_limit(quota, limited)),
        limited == memory ? memory->device->name : "all GPUs together");
    if (in_buffers)
        error_append(report, ", %s of it in named buffers", BYTES(in_buffers));
    name_holders(waiter, quota, names_all, report);
}

static void advise_on_limit(const struct waiter *waiter, struct overdraft overdraft,
                            struct error *report) {
    const struct quota *quota = overdraft.quota;
    if (!quota)
        return;
    const uint64_t limit = quota_limit(quota, overdraft.limited);
    if (is_confined(&overdraft)) {
        error_append(report, ". Use the job's own GPU, or name this one too in its --memory");
        return;
    }
    error_append(report, ". %s, or %s", waiter->min_size > limit ? "Ask for less" : "Free some",
                 quota->kind == QUOTA_JOB ? "give the job a higher --limit"
                                          : "have the limit raised with gpucachectl limit");
}

static void say_books(const struct waiter *waiter, uint64_t withheld, struct error *report) {
    const struct memory *memory = waiter->account->memory;
    const uint64_t *bytes = memory->bytes;
    error_append(
        report, ", and of the capacity of %s, %s is leased, %s pending, %s cached and %s retiring",
        BYTES(memory->capacity), BYTES(bytes[SEGMENT_LEASED] + memory->orphaned),
        BYTES(bytes[SEGMENT_PENDING] + bytes[SEGMENT_ALLOCATING]), BYTES(bytes[SEGMENT_CACHED]),
        BYTES(bytes[SEGMENT_RETIRING] + bytes[SEGMENT_FREEING]));
    if (bytes[SEGMENT_PUBLISHED])
        error_append(report, "; named buffers take %s", BYTES(bytes[SEGMENT_PUBLISHED]));
    if (budget_beside_allocated(memory) < memory->capacity)
        error_append(report, "; the memories that share the host's leave it %s",
                     BYTES(budget_beside_allocated(memory)));
    uint64_t movable = 0;
    LIST_FOR_EACH (struct account, account, &memory->sleep.sleepers, sleep.link)
        movable += account == waiter->account ? 0 : sleeper_movable(account);
    if (movable > backups_room(memory->broker))
        error_append(report, "; only %s more can sleep in the daemon's backup_capacity",
                     BYTES(backups_room(memory->broker)));
    if (withheld)
        error_append(report, "; %s is reserved for others", BYTES(withheld));
    if (waiter->promised_ahead)
        error_append(report, "; earlier requests wait for %s", BYTES(waiter->promised_ahead));
    if (waiter->allocating)
        error_append(report, "; the driver has not answered in %" PRIu64 " ms",
                     memory->options.lease_timeout_ms);
    else if (memory->driver_limit < memory->capacity)
        error_append(report, "; %s", memory->driver_reason);
    else if (waiter->has_driver_limit)
        error_append(report, "; " DEVICE_IS_FULL);
}

static struct overdraft overdraft_of(const struct waiter *waiter) {
    return payer_try(waiter->payer, waiter->account->memory,
                     waiter->allocating ? 0 : waiter_bytes(waiter, waiter->min_size));
}

static enum cause cause_of_shortage(const struct waiter *waiter, uint64_t withheld) {
    const struct memory *memory = waiter->account->memory;
    if (waiter->min_size > memory->capacity)
        return REFUSAL_TOO_LARGE;
    if (memory->broker->now_ms >= waiter->deadline_ms)
        return REFUSAL_TIMEOUT;
    const uint64_t wanted = memory_held(memory) + waiter->min_size;
    if (memory->driver_limit < memory->capacity || waiter->has_driver_limit ||
        (wanted > memory_usable(memory) && wanted <= memory->capacity))
        return REFUSAL_DRIVER_FULL;
    return withheld && wanted <= memory->capacity ? REFUSAL_RESERVED : REFUSAL_FULL;
}

enum cause report_obstacle(const struct waiter *waiter, bool names_all, struct error *report) {
    const struct overdraft overdraft = overdraft_of(waiter);
    say_need(waiter, report);
    const struct client *absentee = credit_absentee(waiter->account);
    if (absentee && !overdraft.quota) {
        error_append(report,
                     ", and pid %u (%s) may have taken all that their job has while it had no "
                     "daemon. It has not connected since; resume or end it",
                     absentee->pid, absentee->name);
        return REFUSAL_LIMIT;
    }
    if (overdraft.quota) {
        say_limit(waiter, &overdraft, names_all, report);
        return REFUSAL_LIMIT;
    }
    const uint64_t withheld = payer_withheld_from(waiter->payer, waiter->account->memory);
    say_books(waiter, withheld, report);
    name_outsiders(waiter, names_all, report);
    name_holders(waiter, NULL, names_all, report);
    name_pinners(waiter, names_all, report);
    return cause_of_shortage(waiter, withheld);
}

enum cause report_shortage(const struct waiter *waiter, bool names_all, struct error *report) {
    const enum cause cause = report_obstacle(waiter, names_all, report);
    if (cause == REFUSAL_LIMIT) {
        advise_on_limit(waiter, overdraft_of(waiter), report);
    } else if (cause == REFUSAL_TOO_LARGE) {
        error_append(report, ". Ask for less, or raise the daemon's %s.capacity",
                     waiter->account->memory->device->name);
    } else {
        error_append(report, ". Free some, or ");
        advise_waiting(waiter, report);
    }
    return cause;
}

enum cause report_deadlock(const struct waiter *waiter, bool names_all, struct error *report) {
    const struct overdraft overdraft = overdraft_of(waiter);
    const struct memory *memory = overdraft.limited;
    const struct quota *quota = overdraft.quota;
    /* With nobody else under the limit, the limit is the better thing to name. */
    if (quota && quota->allowances[memory->index].used ==
                     waiter->account->client->quota->allowances[memory->index].used)
        return report_shortage(waiter, names_all, report);
    say_need(waiter, report);
    error_append(report, ", and only processes that are waiting too could free it");
    name_holders(waiter, quota, names_all, report);
    error_append(report, ". Free some memory before asking again, or start the job with "
                         "gpucachectl run --reserve");
    return REFUSAL_DEADLOCK;
}
