#include "client/src/remote/connection.h"

#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#include "client/src/base/state.h"

struct connection connection;

void connection_init(session_greeter greet) {
    struct connection fresh = {.greet = greet,
                               .spawn_lock = PTHREAD_MUTEX_INITIALIZER,
                               .send_lock = PTHREAD_MUTEX_INITIALIZER,
                               .memory_count = connection.memory_count,
                               .dial_wanted = PTHREAD_COND_INITIALIZER,
                               .dial_done = PTHREAD_COND_INITIALIZER,
                               .session = 1,
                               .dial = {.socket = -1, .page_descriptor = -1},
                               .calls = LIST_INIT(connection.calls)};
    memcpy(fresh.memories, connection.memories, sizeof fresh.memories);
    /* A child is under its parent's limits, and has none of its credit. */
    fresh.credits = connection.credits;
    for (unsigned i = 0; i < fresh.credits.count; i++)
        fresh.credits.entries[i].bytes = 0;
    connection = fresh;
}

int connection_socket(uint64_t session) {
    DEBUG_ASSERT(state_is_locked());
    return connection.connected && connection.session == session ? connection.dial.socket : -1;
}

void session_send_locked(uint64_t session, const Wire__Message *message) {
    DEBUG_ASSERT(mutex_is_held(&connection.send_lock));
    state_lock();
    const int socket = connection_socket(session);
    state_unlock();
    if (socket >= 0 && wire_send(socket, message) < 0)
        shutdown(socket, SHUT_RDWR);
}

void session_send(uint64_t session, const Wire__Message *message) {
    pthread_mutex_lock(&connection.send_lock);
    session_send_locked(session, message);
    pthread_mutex_unlock(&connection.send_lock);
}

bool mapping_is_outdated(const struct mapping *mapping) {
    state_lock();
    const bool outdated = mapping->memory->index >= 0 && !mapping_is_current(mapping);
    state_unlock();
    return outdated;
}
