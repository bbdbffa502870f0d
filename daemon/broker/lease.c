/* The queue of leases. Each tries, in order and taking no more than it needs: the cache, the
 * driver, freeing cached segments, pending segments, reclaim, and waiting.
 *
 * Nothing is labelled as set aside. Each pass walks the queue from the oldest request and adds up
 * what those ahead are counting on; a request may use only what is left beyond that. */
#include <errno.h>
#include <stdlib.h>

#include "common/log.h"
#include "daemon/broker/books.h"

enum {
    RETRY_MS = 20,         /* clients do not say when memory turns idle, so a waiter looks again */
    DRIVER_RETRY_MS = 200, /* nor does the driver say when another program has let go */
    QUIET_MS = 10000,
};

enum progress {
    ANSWERED,   /* or with the driver */
    ON_ITS_WAY, /* enough memory is idle, and is being gathered */
    BLOCKED,    /* by memory that is live */
};

static void delete_waiter(struct waiter *waiter) {
    if (waiter->allocating)
        waiter->allocating->waiter = NULL;
    waiter->account->client->waiter_count--;
    list_remove(&waiter->link);
    free(waiter);
}

static void refuse(struct waiter *waiter, int code, const char *report) {
    struct account *account = waiter->account;
    const uint64_t now_ms = account->memory->broker->now_ms;
    if (!waiter->only_if_spare && !(waiter->may_wait && code == -ENOMEM)) {
        account->memory->counts.refusals++;
        if (now_ms >= account->quiet_until_ms) {
            log_warning("refused pid %u (%s): %s", account->client->pid, account->client->name,
                        report);
            account->quiet_until_ms = now_ms + QUIET_MS;
        }
    }
    client_refuse(account->client, waiter->request_id, code, report);
    delete_waiter(waiter);
}

static void refuse_for_shortage(struct waiter *waiter) {
    struct error report = {"nothing is spare"};
    if (!waiter->only_if_spare)
        report_shortage(waiter, &report);
    refuse(waiter, -ENOMEM, report.text);
}

static void grant(struct waiter *waiter, struct segment *segment) {
    if (segment_lease(segment, waiter->account) < 0) {
        refuse(waiter, -ENOMEM, "the daemon is out of host memory");
        return;
    }
    segment->memory->counts.leases++;
    segment->memory->counts.cache_hits += !waiter->allocating;

    Wire__Grant body = WIRE__GRANT__INIT;
    body.segment = segment->id.key;
    body.size = segment->size;
    Wire__Message message = WIRE_MESSAGE(GRANT, grant, waiter->request_id, &body);
    message.has_fd = segment->resource.descriptor >= 0;
    if (!message.has_fd)
        body.handle = (ProtobufCBinaryData){WIRE_HANDLE_BYTES, segment->resource.handle};
    client_send(waiter->account->client, &message, segment->resource.descriptor);
    delete_waiter(waiter);
}

int lease_request(struct account *account, uint64_t request_id, const Wire__Lease *lease) {
    struct memory *memory = account->memory;
    const uint64_t now_ms = memory->broker->now_ms;
    struct waiter *waiter = malloc(sizeof *waiter);
    if (!waiter)
        return -ENOMEM;
    *waiter = (struct waiter){
        .account = account,
        .request_id = request_id,
        .size = lease->size,
        .min_size = lease->min_size ? lease->min_size : lease->size,
        .max_size = lease->size + lease->size / 8,
        .only_if_spare = lease->only_if_spare,
        .may_wait = lease->may_wait,
        .arrival_ms = now_ms,
        .patience_ms = time_after(now_ms, lease->only_if_spare ? 0 : lease->wait_ms),
        .round = ++memory->broker->serial,
        .round_ms = now_ms,
    };
    waiter->deadline_ms = time_after(waiter->patience_ms, memory->options.lease_timeout_ms);
    list_append(&memory->waiters, &waiter->link);
    account_activate(account);
    if (++account->client->waiter_count > WIRE_LEASES_MAX)
        refuse(waiter, -ENOMEM, "this process has too many requests open at once");
    else if (account->segment_count >= CLIENT_SEGMENTS_MAX)
        refuse(waiter, -ENOMEM, "this process holds the most segments that one may");
    else if (waiter->min_size > memory->capacity)
        refuse_for_shortage(waiter);
    return 0;
}

void leases_cancel(struct client *client) {
    for (unsigned i = 0; i < client->broker->memory_count && client->waiter_count; i++)
        LIST_FOR_EACH (struct waiter, waiter, &client->broker->memories[i].waiters, link)
            if (waiter->account->client == client)
                delete_waiter(waiter);
}

void lease_allocated(struct segment *segment) {
    struct memory *memory = segment->memory;
    struct waiter *waiter = segment->waiter;
    const struct job job = segment->job;
    segment->waiter = NULL;
    /* What the driver has really given us, this segment included. */
    const uint64_t obtained = memory->reserved - memory->bytes[SEGMENT_ALLOCATING] + segment->size;

    if (job.result == 0) {
        memory->counts.allocations++;
        memory->counts.peak_reserved = max_u64(memory->counts.peak_reserved, obtained);
        segment_cache(segment);
        if (waiter)
            grant(waiter, segment);
        return;
    }
    segment_delete(segment);
    if (waiter)
        waiter->allocating = NULL;
    if (job.result == -ENOMEM) {
        /* Somebody else has the memory. Treat the device as that much smaller, and go on. */
        const uint64_t free_bytes = job.free_bytes == FREE_BYTES_UNKNOWN ? 0 : job.free_bytes;
        memory->driver_limit = obtained - job.size + min_u64(free_bytes, job.size - SEGMENT_UNIT);
        memory->driver_limit_ms = memory->broker->now_ms;
        memory->driver_reason = job.reason;
    } else if (waiter) {
        struct error report;
        error_set(&report, 0, "the daemon's driver failed on %s: %s", memory->device->name,
                  job.reason);
        refuse(waiter, job.result, report.text);
    }
}

/* What must be freed before `bytes` can be allocated. */
static uint64_t shortfall(const struct memory *memory, uint64_t bytes) {
    return max_u64(excess(memory->reserved + memory->orphaned + bytes, memory->capacity),
                   excess(memory->reserved + bytes, memory->driver_limit));
}

static bool grant_from_cache(struct waiter *waiter, uint64_t max_size, uint64_t promised) {
    struct memory *memory = waiter->account->memory;
    struct segment *segment = cache_find(memory, waiter->account, waiter->size, max_size);
    if (!segment)
        return false;
    if (promised && !segment_is_pinned(segment) &&
        shortfall(memory, promised) + segment->size >
            retiring_soon(memory) + cache_evictable(memory))
        return false;
    grant(waiter, segment);
    return true;
}

static void allocate(struct waiter *waiter) {
    waiter->allocating = segment_allocate(waiter->account->memory, waiter->size);
    if (waiter->allocating)
        waiter->allocating->waiter = waiter;
    else
        refuse(waiter, -ENOMEM, "the daemon is out of host memory");
}

/* Serves the request from what the daemon has in hand. If that is BLOCKED, says by how much. */
static enum progress serve_from_spare(struct waiter *waiter, uint64_t promised, uint64_t *missing) {
    struct memory *memory = waiter->account->memory;
    if (grant_from_cache(waiter, waiter->max_size, promised))
        return ANSWERED;
    /* Room that is free now may be taken if what is retiring makes up for it to those ahead. */
    *missing = shortfall(memory, promised + waiter->size);
    *missing = *missing ? excess(*missing, retiring_soon(memory)) : 0;
    if (*missing == 0 && shortfall(memory, waiter->size) == 0) {
        allocate(waiter);
        return ANSWERED;
    }
    const uint64_t evictable = *missing ? cache_evictable(memory) : 0;
    /* The cache is left alone until evicting is enough: a reclaim may yet bring a segment that
     * fits, or the request may fail whatever is evicted. */
    if (*missing > evictable) {
        *missing -= evictable;
        return BLOCKED;
    }
    cache_evict(memory, *missing);
    return ON_ITS_WAY;
}

static enum progress serve(struct waiter *waiter, uint64_t promised) {
    struct memory *memory = waiter->account->memory;
    uint64_t missing = 0;
    enum progress progress = serve_from_spare(waiter, promised, &missing);
    if (progress == BLOCKED && waiter->size > waiter->min_size) {
        waiter->size = waiter->min_size;
        progress = serve_from_spare(waiter, promised, &missing);
    }
    if (progress != BLOCKED || waiter->only_if_spare)
        return progress;

    const struct prospects prospects = reclaim_prospects(memory, waiter->round);
    if (missing <= prospects.soon + prospects.late + prospects.askable) {
        reclaim_ask(memory, excess(missing, prospects.soon), waiter->size, waiter->round);
        return ON_ITS_WAY;
    }
    /* What a stopped client pins cannot be freed, so better too large a segment than none. */
    return grant_from_cache(waiter, BYTES_MAX, promised) ? ANSWERED : BLOCKED;
}

/* Begins a new round if the request is still willing to wait. */
static void look_again(struct broker *broker, struct waiter *waiter) {
    if (waiter->round_ms >= waiter->patience_ms || !is_due(broker, waiter->round_ms + RETRY_MS))
        return;
    waiter->round = ++broker->serial;
    waiter->round_ms = broker->now_ms;
    wake_by(broker, broker->now_ms + RETRY_MS);

    struct memory *memory = waiter->account->memory;
    if (broker->now_ms >= memory->driver_limit_ms + DRIVER_RETRY_MS)
        memory->driver_limit = UINT64_MAX;
}

void leases_serve(struct memory *memory) {
    struct broker *broker = memory->broker;
    /* A request that waits for live memory holds back only clients that hold nothing: a holder may
     * need a little more to finish, and so to free what that request waits for. */
    uint64_t promised_before_all = 0, promised_before_newcomers = 0;
    memory->gathering = false;

    LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link) {
        if (is_due(broker, waiter->deadline_ms)) {
            refuse_for_shortage(waiter);
            continue;
        }
        if (waiter->allocating)
            continue;
        look_again(broker, waiter);
        const bool holds = waiter->account->leased + waiter->account->orphaned > 0;
        const enum progress progress =
            serve(waiter, holds ? promised_before_all : promised_before_newcomers);
        if (progress == ANSWERED)
            continue;
        if (progress == BLOCKED && is_due(broker, waiter->patience_ms)) {
            refuse_for_shortage(waiter);
            continue;
        }
        promised_before_newcomers += waiter->size;
        memory->gathering |= progress == ON_ITS_WAY;
        if (progress == ON_ITS_WAY &&
            !is_due(broker, waiter->arrival_ms + memory->options.lease_timeout_ms))
            promised_before_all += waiter->size;
    }
    if (list_is_empty(&memory->waiters))
        memory->driver_limit = UINT64_MAX;
}
