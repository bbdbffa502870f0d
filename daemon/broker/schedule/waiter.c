#include "daemon/broker/schedule/waiter.h"

#include <errno.h>
#include <stdlib.h>

#include "common/log.h"
#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/credit.h"
#include "daemon/broker/memory/giveback.h"
#include "daemon/broker/memory/roster.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/schedule/naming.h"
#include "daemon/broker/schedule/order.h"
#include "daemon/broker/schedule/report.h"

enum { QUIET_MS = 10000 };

/* It is charged while the driver works, or concurrent requests could pass a limit together. */
static void leave_allocation(struct waiter *waiter) {
    struct segment *segment = waiter->allocating;
    if (!segment)
        return;
    payer_refund(waiter->payer, segment->memory, segment->size);
    segment->waiter = NULL;
    waiter->allocating = NULL;
}

static void delete_waiter(struct waiter *waiter) {
    leave_allocation(waiter);
    if (waiter->buffer) {
        waiter->buffer->waiter = NULL;
        waiter->buffer->memory->names_changed |= waiter->buffer->is_being_filled;
    }
    waiter->account->client->waiter_count--;
    waiter->account->client->asked_ms = waiter->payer->broker->now_ms;
    waiter->account->client->broker->has_changed = true;
    list_remove(&waiter->link);
    free(waiter);
}

/* ---- Its events ---- */

static void note(const struct waiter *waiter, enum cause cause, const char *detail,
                 const char *admin_detail) {
    const uint64_t waited_ms = waiter->account->memory->broker->now_ms - waiter->arrival_ms;
    event_of_account(waiter->account, (struct event_details){cause, waiter->min_size, waited_ms,
                                                             detail, admin_detail});
}

static void note_report(const struct waiter *waiter, enum cause cause, reporter *explain) {
    struct error for_user, for_admin;
    explain(waiter, false, &for_user);
    explain(waiter, true, &for_admin);
    note(waiter, cause, for_user.text, for_admin.text);
}

void waiter_note_blocked(struct waiter *waiter) {
    if (waiter->has_waited)
        return;
    note_report(waiter, WAIT_BEGAN, report_obstacle);
    /* Those that hold this memory now pass in the other queues. */
    waiter->has_waited = waiter->payer->broker->has_changed = true;
}

static void end_waiter(struct waiter *waiter, enum cause cause) {
    if (waiter->has_waited)
        note(waiter, cause, cause == WAIT_GRANTED ? "got its memory" : "gave up, or ended", NULL);
    delete_waiter(waiter);
}

/* ---- Failing ---- */

static int code_of(enum cause cause) {
    return cause == REFUSAL_LIMIT ? -EDQUOT : cause == REFUSAL_DEADLOCK ? -EDEADLK : -ENOMEM;
}

/* `explain` is what wrote the report, if that names processes. */
static void refuse(struct waiter *waiter, enum cause cause, int code, const char *report,
                   reporter *explain) {
    struct account *account = waiter->account;
    const uint64_t now_ms = account->memory->broker->now_ms;
    const bool will_wait = waiter->may_wait && (code == -ENOMEM || code == -EDQUOT);
    const bool has_other_chance =
        waiter->has_successor || (waiter->is_alternative && account->client->waiter_count > 1);
    if (!has_other_chance)
        client_refuse(account->client, waiter->request_id, code, report);
    if (has_other_chance || waiter->only_if_spare || will_wait || code == -EINTR) {
        end_waiter(waiter, WAIT_CANCELLED);
        return;
    }
    account->memory->counts.refusals++;
    if (explain)
        note_report(waiter, cause, explain);
    else
        note(waiter, cause, report, NULL);
    if (now_ms >= account->quiet_until_ms) {
        log_warning("refused pid %u (%s): %s", account->client->pid, account->client->name, report);
        account->quiet_until_ms = now_ms + QUIET_MS;
    }
    delete_waiter(waiter);
}

void waiter_refuse(struct waiter *waiter, int code, const char *report) {
    refuse(waiter, REFUSAL_ERROR, code, report, NULL);
}

static void refuse_with_report(struct waiter *waiter, reporter *explain) {
    struct error report;
    const enum cause cause = explain(waiter, waiter->payer->identity->is_admin, &report);
    refuse(waiter, cause, code_of(cause), report.text, explain);
}

void waiter_refuse_for_shortage(struct waiter *waiter) {
    if (waiter->only_if_spare)
        refuse(waiter, REFUSAL_FULL, -ENOMEM, "nothing is spare", NULL);
    else
        refuse_with_report(waiter, report_shortage);
}

void waiter_refuse_for_deadlock(struct waiter *waiter) {
    refuse_with_report(waiter, report_deadlock);
}

void waiters_cancel(struct client *client, uint64_t request_id) {
    for (unsigned i = 0; i < client->broker->memory_count && client->waiter_count; i++) {
        LIST_FOR_EACH (struct waiter, waiter, &client->broker->memories[i].waiters, link) {
            if (waiter->account->client == client && !request_id)
                end_waiter(waiter, WAIT_CANCELLED);
            else if (waiter->account->client == client && waiter->request_id == request_id)
                refuse(waiter, WAIT_CANCELLED, -EINTR, BROKER_INTERRUPTED, NULL);
        }
    }
}

/* ---- Beginning ---- */

static bool can_never_fit(const struct waiter *waiter) {
    const struct memory *memory = waiter->account->memory;
    if (waiter->wake_bytes)
        return false;
    FOR_EACH_QUOTA (quota, waiter->payer)
        if (waiter->min_size > quota_tightest_limit(quota, memory))
            return true;
    return waiter->min_size > memory->capacity;
}

static bool has_too_many_segments(const struct waiter *waiter) {
    const struct client *client = waiter->account->client;
    const bool takes_descriptor =
        waiter->transport == buffer_transport(waiter->account->memory->device);
    const uint64_t count = waiter->page_size ? waiter->size / waiter->page_size : 1;
    return waiter->account->segment_count + count > CLIENT_SEGMENTS_MAX ||
           (takes_descriptor && !client->payer.identity->is_superuser &&
            client->payer.user->segment_count >= client->broker->host.user_segments_max);
}

static int add(struct waiter wanted, uint64_t wait_ms) {
    struct memory *memory = wanted.account->memory;
    struct waiter *waiter = malloc(sizeof *waiter);
    if (!waiter)
        return -ENOMEM;
    *waiter = wanted;
    waiter->min_size = wanted.min_size ? wanted.min_size : wanted.size;
    waiter->max_size = wanted.size + (wanted.is_exact ? 0 : wanted.size / 8);
    waiter->arrival_ms = waiter->round_ms = waiter->gathering_since_ms = memory->broker->now_ms;
    waiter->wait_until_ms = time_after(waiter->arrival_ms, wait_ms);
    waiter->deadline_ms = time_after(waiter->wait_until_ms, memory->options.lease_timeout_ms);
    waiter->round = waiter->ticket = ++memory->broker->serial;
    order_insert(waiter);
    if (waiter->buffer)
        waiter->buffer->waiter = waiter;
    waiter->refuse = waiter_refuse;
    struct error report;
    if (++waiter->account->client->waiter_count > WIRE_LEASES_MAX)
        refuse(waiter, REFUSAL_TOO_MANY, -ENOMEM, BROKER_TOO_MANY_REQUESTS, NULL);
    else if (admission_check(waiter->account, &report) < 0)
        waiter_refuse(waiter, -EACCES, report.text);
    else if (has_too_many_segments(waiter))
        refuse(waiter, REFUSAL_TOO_MANY, -ENOMEM,
               "this process, or its user, holds the most segments that one may", NULL);
    else if (can_never_fit(waiter))
        waiter_refuse_for_shortage(waiter);
    else
        waiter->has_successor = false;
    return 0;
}

/* After the driver has refused `size`, somebody else has the memory: the device is treated as that
 * much smaller. */
static uint64_t driver_limit(const struct memory *memory, uint64_t size, uint64_t free_bytes) {
    return memory->reserved - memory->bytes[SEGMENT_ALLOCATING] + memory->orphaned +
           min_u64(free_bytes, size - SEGMENT_UNIT);
}

int waiter_add_lease(struct account *account, uint64_t request_id, const Wire__Lease *lease) {
    account_activate(account);
    struct waiter wanted = {.account = account,
                            .payer = &account->client->payer,
                            .transport = lease->page_size ? WIRE__TRANSPORT__TRANSPORT_LOCAL
                                                          : account->transport,
                            .request_id = request_id,
                            .size = lease->size,
                            .min_size = lease->min_size,
                            .only_if_spare = lease->only_if_spare,
                            .from_others = lease->only_if_spare && lease->from_others,
                            .may_wait = lease->may_wait,
                            .is_exact = lease->is_exact,
                            .page_size = lease->page_size};
    /* Beyond what sleeps it would be growth, which limits must see. */
    if (wanted.transport == WIRE__TRANSPORT__TRANSPORT_LOCAL && lease->wake_bytes >= lease->size &&
        lease->size <= account_asleep(account)) {
        wanted.wake_bytes = min_u64(lease->wake_bytes, account_asleep(account));
        wanted.min_size = lease->size;
    }
    wanted.waits_for_sleep = lease->waits_for_sleep && !lease->only_if_spare;
    if (lease->driver_refused) {
        wanted.has_driver_limit = true;
        wanted.driver_limit = driver_limit(account->memory, lease->size, lease->driver_free);
    }
    return add(wanted, lease->only_if_spare ? 0 : lease->wait_ms);
}

int waiter_add_buffer(struct account *account, uint64_t request_id, struct buffer *buffer,
                      uint64_t wait_ms) {
    return add((struct waiter){.account = account,
                               .payer = &buffer->payer,
                               .buffer = buffer,
                               .transport = buffer_transport(account->memory->device),
                               .request_id = request_id,
                               .size = align_up(buffer->size, SEGMENT_UNIT)},
               wait_ms);
}

int waiter_add_job(struct account *account, uint64_t request_id, uint64_t size,
                   const Wire__StartJob *request) {
    const size_t count = request->n_alternatives;
    struct quota *job = account->client->job;
    return add((struct waiter){.account = account,
                               .payer = &job->payer,
                               .job = job,
                               .request_id = request_id,
                               .size = size,
                               .is_alternative = count > 0,
                               .has_successor = count > 0 && request->alternatives[count - 1] !=
                                                                 account->memory->index},
               request->wait_ms);
}

/* ---- Succeeding ---- */

void waiter_admit_job(struct waiter *waiter) {
    struct client *client = waiter->account->client;
    struct memory *memory = waiter->account->memory;
    const uint64_t request_id = waiter->request_id;
    const bool is_alternative = waiter->is_alternative;
    quota_set_reserve(waiter->job, memory,
                      max_u64(waiter->size, waiter->job->allowances[memory->index].reserve));
    roster_write_job(waiter->job);
    credits_update_all(memory->broker);
    end_waiter(waiter, WAIT_GRANTED);
    if (!is_alternative) {
        client_confirm(client, request_id);
        return;
    }
    waiters_cancel(client, 0);
    Wire__Placed placed = WIRE__PLACED__INIT;
    placed.memory = memory->index;
    client_send(client, &WIRE_MESSAGE(PLACED, placed, request_id, &placed), -1);
}

static uint64_t room_for(const struct account *account) {
    const struct memory *memory = account->memory;
    uint64_t room = excess(memory->capacity + account_held(account), memory_held(memory));
    FOR_EACH_QUOTA (quota, &account->client->payer)
        room = min_u64(room, quota_tightest_limit(quota, memory));
    return room;
}

void waiter_grant(struct waiter *waiter, struct segment *segment) {
    if ((waiter->page_size ? segment_lease_as_pages(segment, waiter->account, waiter->page_size)
                           : segment_lease(segment, waiter->account)) < 0) {
        waiter_refuse(waiter, -ENOMEM, BROKER_NO_MEMORY);
        if (segment_is_local(segment))
            segment_retire(segment);
        return;
    }
    segment->memory->counts.leases++;
    if (waiter->wake_bytes)
        sleeper_note_woken(waiter);
    roster_note_growth(waiter->account);
    credits_update_around(waiter->account);

    Wire__Grant body = WIRE__GRANT__INIT;
    body.segment = segment->id.key;
    body.size = segment->size;
    body.room = room_for(waiter->account);
    Wire__Message message = WIRE_MESSAGE(GRANT, grant, waiter->request_id, &body);
    message.has_fd = segment->resource.descriptor >= 0;
    if (waiter->transport == WIRE__TRANSPORT__TRANSPORT_IPC)
        body.handle = (ProtobufCBinaryData){WIRE_HANDLE_BYTES, segment->resource.handle};
    client_send(waiter->account->client, &message, segment->resource.descriptor);
    end_waiter(waiter, WAIT_GRANTED);
}

void waiter_allocate(struct waiter *waiter) {
    struct memory *memory = waiter->account->memory;
    struct segment *segment = segment_allocate(waiter);
    if (!segment) {
        waiter_refuse(waiter, -ENOMEM, BROKER_NO_MEMORY);
        return;
    }
    waiter->allocating = segment;
    segment->waiter = waiter;
    payer_charge(waiter->payer, memory, segment->size);
    if (segment_is_local(segment))
        lease_allocated(segment);
}

static void use_new_segment(struct segment *segment, struct waiter *waiter) {
    struct memory *memory = segment->memory;
    memory->counts.allocations += !segment_is_local(segment);
    memory->counts.peak_reserved =
        max_u64(memory->counts.peak_reserved,
                memory->reserved - memory->bytes[SEGMENT_ALLOCATING] + segment->size);
    if (memory->reserved + memory->orphaned > memory->lasting_driver_limit)
        memory->lasting_driver_limit = UINT64_MAX;
    if (!segment->resource.is_for_buffer) {
        segment_cache(segment);
        segment_note_left(segment, NULL, true);
        if (waiter)
            waiter_grant(waiter, segment);
    } else if (waiter) {
        buffer_give_segment(waiter->buffer, segment);
        credits_update_around(waiter->account);
        naming_hand_over(waiter->account->client, waiter->request_id, waiter->buffer);
        end_waiter(waiter, WAIT_GRANTED);
        naming_serve(memory); /* before a pong can tell a reader that it waits for another buffer */
    } else {
        segment_retire(segment);
    }
}

void lease_allocated(struct segment *segment) {
    struct memory *memory = segment->memory;
    struct waiter *waiter = segment->waiter;
    const struct work_item work = segment->work;
    if (waiter)
        leave_allocation(waiter);
    if (work.result == 0) {
        use_new_segment(segment, waiter);
        return;
    }
    segment_delete(segment);
    if (work.result == -ENOMEM) {
        memory->driver_limit = memory->lasting_driver_limit = driver_limit(
            memory, work.size, work.free_bytes == FREE_BYTES_UNKNOWN ? 0 : work.free_bytes);
        memory->driver_limit_ms = memory->broker->now_ms;
        memory->driver_reason = work.reason;
    } else if (waiter) {
        struct error report;
        error_set(&report, 0, "the daemon's driver failed on %s: %s", memory->device->name,
                  work.reason);
        waiter_refuse(waiter, -EIO, report.text);
    }
}
