/* A client's messages: whether each is allowed and true, and who acts on it. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/broker/core/activity.h"
#include "daemon/broker/core/reply.h"
#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/backup.h"
#include "daemon/broker/memory/giveback.h"
#include "daemon/broker/memory/kept.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/memory/slot.h"
#include "daemon/broker/requests/buffers.h"
#include "daemon/broker/requests/client.h"
#include "daemon/broker/requests/command.h"
#include "daemon/broker/requests/fresh_stats.h"
#include "daemon/broker/requests/job.h"
#include "daemon/broker/requests/limit.h"
#include "daemon/broker/requests/room.h"
#include "daemon/broker/requests/sleep_command.h"
#include "daemon/broker/requests/survey.h"
#include "daemon/broker/requests/trim.h"
#include "daemon/broker/schedule/naming.h"
#include "daemon/broker/schedule/reclaim.h"
#include "daemon/broker/schedule/shrink.h"
#include "daemon/broker/schedule/waiter.h"

static int on_lease(struct client *client, uint64_t id, const Wire__Lease *lease,
                    struct error *error) {
    struct account *account = account_in(client, lease->memory, error);
    if (!account)
        return -EBADMSG;
    if (!is_segment_size(lease->size) || lease->min_size > lease->size ||
        lease->min_size % SEGMENT_UNIT)
        return error_set(error, -EBADMSG,
                         "%" PRIu64 " bytes (at least %" PRIu64 ") is no segment size", lease->size,
                         lease->min_size);
    const unsigned offered = client_transports(client, account->memory->device);
    const unsigned transport = lease->transport ? (unsigned)lease->transport : offered & -offered;
    if (__builtin_popcount(transport) != 1 || !(transport & offered))
        return error_set(error, -EBADMSG, "it was not offered transport %u", transport);
    if (lease->page_size &&
        (transport != WIRE__TRANSPORT__TRANSPORT_LOCAL || !is_segment_size(lease->page_size) ||
         lease->size % lease->page_size || (lease->min_size && lease->min_size != lease->size)))
        return error_set(error, -EBADMSG, "%" PRIu64 " bytes are no local pages of %" PRIu64,
                         lease->size, lease->page_size);
    if (!lease->page_size || !account->transport)
        account->transport = (Wire__Transport)transport;
    return waiter_add_lease(account, id, lease);
}

static int compare_ids(const void *a, const void *b) {
    const uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static int check_release(struct account *account, const Wire__Release *release,
                         struct error *error) {
    if (release->slot) {
        const struct slot *slot =
            release->slot <= WIRE_SLOTS_MAX ? account->slots[release->slot - 1] : NULL;
        if (!slot || !slot->created || slot->busy)
            return error_set(error, -EBADMSG, "slot %u is not open, or is busy", release->slot);
    }
    if (release->n_segments > 1)
        qsort(release->segments, release->n_segments, sizeof release->segments[0], compare_ids);
    for (size_t i = 0; i < release->n_segments; i++) {
        const uint64_t id = release->segments[i];
        const struct segment *segment = segment_by_id(account->client->broker, id);
        if (!segment || segment->state != SEGMENT_LEASED || segment->holder != account ||
            segment_is_local(segment) || (i > 0 && id == release->segments[i - 1]))
            return error_set(error, -EBADMSG,
                             "it releases segment %" PRIu64 ", which it does not hold", id);
    }
    return 0;
}

static int on_release(struct client *client, const Wire__Release *release, struct error *error) {
    struct account *account = account_in(client, release->memory, error);
    if (!account || check_release(account, release, error) < 0)
        return -EBADMSG;
    struct slot *slot = release->slot ? account->slots[release->slot - 1] : NULL;
    for (size_t i = 0; i < release->n_segments; i++) {
        struct segment *segment = segment_by_id(client->broker, release->segments[i]);
        reclaim_count(account, segment->size);
        segment_note_left(segment, account, release->for_driver);
        if (slot)
            segment_await(segment, slot);
        else
            segment_cache(segment);
    }
    if (slot)
        slot_start(slot);
    return 0;
}

static int on_reclaimed(struct client *client, uint64_t id, uint64_t coming, struct error *error) {
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        if (id && client->accounts[i].reclaim_id == id) {
            reclaim_finish(&client->accounts[i], coming);
            return 0;
        }
    }
    return error_set(error, -EBADMSG, "it answers a reclaim that was not asked");
}

/* One for a segment that has no import is harmless: an unasked one may have crossed our UNMAP. */
static void on_unmapped(struct client *client, const Wire__Unmapped *unmapped) {
    if (unmapped->instance != client->broker->instance) {
        orphan_close(client, unmapped);
        return;
    }
    struct import *import = import_by_id(client, unmapped->segment);
    if (import && import->segment->holder == import->account)
        (unmapped->is_asleep ? sleeper_count : reclaim_count)(import->account,
                                                              import->segment->size);
    if (import)
        import_clear(import);
}

static int on_sleeper(struct client *client, const Wire__Sleeper *said, struct error *error) {
    struct account *account = account_in(client, said->memory, error);
    if (account)
        sleeper_receive(account, said);
    return account ? 0 : -EBADMSG;
}

static int on_slept(struct client *client, uint64_t id, const char *excuse, struct error *error) {
    for (unsigned i = 0; i < client->broker->memory_count; i++) {
        if (id && client->accounts[i].sleep.ask_id == id) {
            sleeper_finish(&client->accounts[i], excuse);
            return 0;
        }
    }
    return error_set(error, -EBADMSG, "it answers a sleep that was not asked");
}

static int on_open_slot(struct client *client, uint64_t id, const Wire__Slot *slot,
                        struct error *error) {
    struct account *account = account_in(client, slot->memory, error);
    if (!account)
        return -EBADMSG;
    if (slot->slot < 1 || slot->slot > WIRE_SLOTS_MAX ||
        !(client_transports(client, account->memory->device) & WIRE__TRANSPORT__TRANSPORT_IPC))
        return error_set(error, -EBADMSG, "%s has no slot %u", account->memory->device->name,
                         slot->slot);
    slot_open(account, slot->slot, id);
    return 0;
}

static int on_give_back(struct client *client, uint64_t id, const Wire__GiveBack *request,
                        struct error *error) {
    struct account *account = account_in(client, request->memory, error);
    return account ? give_back_request(account, id, request) : -EBADMSG;
}

static void on_get_descriptor(struct client *client, uint64_t id, uint64_t segment_id) {
    const struct segment *segment = segment_by_id(client->broker, segment_id);
    if (!segment || segment->state != SEGMENT_LEASED || segment->holder->client != client ||
        segment->resource.descriptor < 0) {
        client_refuse(client, id, -ENOENT, "this process holds no such segment");
        return;
    }
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message message = WIRE_MESSAGE(DONE, done, id, &empty);
    message.has_fd = true;
    client_send(client, &message, segment->resource.descriptor);
}

static int on_holder_message(struct client *client, const Wire__Message *message,
                             struct error *error) {
    const bool is_any_time = message->body_case == WIRE__MESSAGE__BODY_SLEEPER ||
                             message->body_case == WIRE__MESSAGE__BODY_SHRINKER ||
                             (message->body_case == WIRE__MESSAGE__BODY_BACKUP && !message->id);
    if (!client->page ||
        (!is_any_time && client->listing != (message->body_case == WIRE__MESSAGE__BODY_KEPT)))
        return error_set(error, -EBADMSG, "message %u is out of turn",
                         (unsigned)message->body_case);
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_KEPT:
        return kept_receive(client, message->kept, error);
    case WIRE__MESSAGE__BODY_LEASE:
        return on_lease(client, message->id, message->lease, error);
    case WIRE__MESSAGE__BODY_RELEASE:
        return on_release(client, message->release, error);
    case WIRE__MESSAGE__BODY_GIVE_BACK:
        return on_give_back(client, message->id, message->give_back, error);
    case WIRE__MESSAGE__BODY_GET_DESCRIPTOR:
        on_get_descriptor(client, message->id, message->get_descriptor->segment);
        return 0;
    case WIRE__MESSAGE__BODY_RECLAIMED:
        return on_reclaimed(client, message->id, message->reclaimed->coming, error);
    case WIRE__MESSAGE__BODY_SHRINKER:
        client->can_shrink = message->shrinker->can_shrink;
        return 0;
    case WIRE__MESSAGE__BODY_SHRUNK:
        return shrink_receive(client, message->id, message->shrunk)
                   ? 0
                   : error_set(error, -EBADMSG, "it answers a shrink that was not asked");
    case WIRE__MESSAGE__BODY_SLEEPER:
        return on_sleeper(client, message->sleeper, error);
    case WIRE__MESSAGE__BODY_SLEPT:
        return on_slept(client, message->id, message->slept->reason, error);
    case WIRE__MESSAGE__BODY_BACKUP:
        backup_receive(client, message->id, message->backup);
        return 0;
    case WIRE__MESSAGE__BODY_SURVEYED:
        return survey_receive(client, message->id, message->surveyed, error);
    case WIRE__MESSAGE__BODY_UNMAPPED:
        on_unmapped(client, message->unmapped);
        return 0;
    case WIRE__MESSAGE__BODY_OPEN_SLOT:
        return on_open_slot(client, message->id, message->open_slot, error);
    case WIRE__MESSAGE__BODY_OPEN_BUFFER:
        return naming_open(client, message->id, message->open_buffer, error);
    case WIRE__MESSAGE__BODY_SIZE_BUFFER:
        return naming_size(client, message->id, message->size_buffer);
    case WIRE__MESSAGE__BODY_PUBLISH_BUFFER:
        naming_publish(client, message->id, message->publish_buffer);
        return 0;
    case WIRE__MESSAGE__BODY_CLOSE_BUFFER:
        naming_close(client, message->close_buffer->id);
        return 0;
    default:
        return error_set(error, -EBADMSG, "message %u is not a request",
                         (unsigned)message->body_case);
    }
}

static int on_get_room(struct client *client, uint64_t id, const Wire__GetRoom *request,
                       struct error *error) {
    struct account *account = account_in(client, request->memory, error);
    if (!account)
        return -EBADMSG;
    room_send(account, id, request);
    return 0;
}

static void on_cancel(struct client *client, uint64_t request_id) {
    if (request_id && client->waiter_count) {
        waiters_cancel(client, request_id);
        naming_cancel(client, request_id);
    }
}

static int on_message(struct client *client, const Wire__Message *message, struct error *error) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_PING:
        client_send(client, &WIRE_MESSAGE(PONG, pong, message->id, &empty), -1);
        return 0;
    case WIRE__MESSAGE__BODY_CANCEL:
        on_cancel(client, message->cancel->request);
        return 0;
    case WIRE__MESSAGE__BODY_SHOW_NODE:
        return admission_note_failure(client, message->show_node, error);
    case WIRE__MESSAGE__BODY_GET_STATS:
        return fresh_stats_request(client, message->id);
    case WIRE__MESSAGE__BODY_GET_EVENTS:
        return events_send(client, message->id, message->get_events);
    case WIRE__MESSAGE__BODY_GET_LABELS:
        survey_request(client, message->id);
        return 0;
    case WIRE__MESSAGE__BODY_GET_ROOM:
        return on_get_room(client, message->id, message->get_room, error);
    case WIRE__MESSAGE__BODY_TRIM:
        return trim_request(client, message->id, message->trim);
    case WIRE__MESSAGE__BODY_SET_LIMIT:
        return limit_set(client, message->id, message->set_limit);
    case WIRE__MESSAGE__BODY_SET_ASLEEP:
        sleep_command(client, message->id, message->set_asleep);
        return 0;
    case WIRE__MESSAGE__BODY_GET_LIMITS:
        return limit_list(client, message->id);
    case WIRE__MESSAGE__BODY_START_JOB:
        return job_start(client, message->id, message->start_job, error);
    case WIRE__MESSAGE__BODY_REMOVE_BUFFER:
        return naming_remove(client, message->id, message->remove_buffer, error);
    case WIRE__MESSAGE__BODY_STOP:
    case WIRE__MESSAGE__BODY_RELOAD:
        command_pass_on(client, message);
        return 0;
    case WIRE__MESSAGE__BODY_GET_BUFFERS:
        return naming_list(client, message->id);
    default:
        break;
    }
    if (message->body_case != WIRE__MESSAGE__BODY__NOT_SET || !message->id)
        return on_holder_message(client, message, error);
    client_refuse(client, message->id, -EOPNOTSUPP,
                  "this daemon does not know the request; upgrade it");
    return 0;
}

int broker_receive(struct client *client, const Wire__Message *message, struct error *error) {
    client_note_message(client, message);
    const int r = on_message(client, message, error);
    return r == -ENOMEM ? error_set(error, r, BROKER_NO_MEMORY) : r;
}
