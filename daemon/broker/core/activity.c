#include "daemon/broker/core/activity.h"

/* The others are answers, or are sent by the library's own threads too. */
static bool is_from_program(const Wire__Message *message) {
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_LEASE:
    case WIRE__MESSAGE__BODY_CANCEL:
    case WIRE__MESSAGE__BODY_GET_ROOM:
    case WIRE__MESSAGE__BODY_GET_DESCRIPTOR:
    case WIRE__MESSAGE__BODY_OPEN_BUFFER:
    case WIRE__MESSAGE__BODY_SIZE_BUFFER:
    case WIRE__MESSAGE__BODY_PUBLISH_BUFFER:
    case WIRE__MESSAGE__BODY_CLOSE_BUFFER:
    case WIRE__MESSAGE__BODY_REMOVE_BUFFER:
    case WIRE__MESSAGE__BODY_GET_BUFFERS:
        return true;
    default:
        return false;
    }
}

void client_note_message(struct client *client, const Wire__Message *message) {
    if (is_from_program(message))
        client->asked_ms = client->broker->now_ms;
}

uint64_t client_idle_ms(const struct client *client) {
    const uint64_t now_ms = client->broker->now_ms;
    /* Of one that has yet to connect to this daemon, nothing is known. */
    if (client->waiter_count > 0 || client_is_absent(client))
        return 0;
    /* A use before the session, as under an earlier daemon, has a negative time. */
    const int64_t used_ms =
        client->page ? (int64_t)atomic_load(&client->page->used_ticks) * PAGE_TICK_MS : 0;
    const int64_t by_page_ms = (int64_t)(now_ms - client->session_began_ms) - used_ms;
    return min_u64(by_page_ms > 0 ? (uint64_t)by_page_ms : 0,
                   client->asked_ms ? now_ms - client->asked_ms : TIME_NEVER);
}
