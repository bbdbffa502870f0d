/* The session, as the threads that use it see it: connecting, sending, calling, and the page. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "client/src/source/state.h"
#include "common/clock.h"

static int prepare_page(struct error *error) {
    if (source.page)
        return 0;
    void *page =
        mmap(NULL, sizeof *source.page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return out_of_host_memory(error);
    source.page = page;
    return 0;
}

static bool is_connected(void) {
    source_lock();
    const bool connected = source.connected;
    source_unlock();
    return connected;
}

int session_connect(bool insist, struct error *error) {
    if (is_connected())
        return 0;
    /* Here, not on the reader's thread, where getenv() could meet the application's setenv(). */
    struct socket_paths paths;
    if (socket_paths_find(&paths, NULL, error) < 0)
        return -ENOTCONN;

    source_lock();
    source.paths = paths;
    int r = prepare_page(error);
    if (r == 0)
        r = source_start_thread(&source.has_reader, reader_run, "gpucache-read", error);
    if (r == 0 && (insist || !source.dial_was_slow)) {
        const uint64_t wanted = source.dials_wanted = source.dials_started + 1;
        pthread_cond_signal(&source.dial_wanted);
        while (!source.connected && source.dials_finished < wanted)
            source_wait(&source.dial_done, TIME_NEVER);
    }
    if (r == 0 && !source.connected)
        *error = source.why_not;
    r = source.connected ? 0 : -ENOTCONN;
    source_unlock();
    return r;
}

/* The socket stays open while send_lock or the lock is held. */
static int socket_of(uint64_t session) {
    return source.connected && source.session == session ? source.dial.socket : -1;
}

void session_send_locked(uint64_t session, const Wire__Message *message) {
    source_lock();
    const int socket = socket_of(session);
    source_unlock();
    if (socket >= 0 && wire_send(socket, message) < 0)
        shutdown(socket, SHUT_RDWR);
}

void session_send(uint64_t session, const Wire__Message *message) {
    pthread_mutex_lock(&source.send_lock);
    session_send_locked(session, message);
    pthread_mutex_unlock(&source.send_lock);
}

void session_call(uint64_t session, Wire__Message *message, struct call *call,
                  uint64_t timeout_ms) {
    const uint64_t deadline_ms = time_after(clock_ms(), timeout_ms);
    pthread_cond_init(&call->answered, NULL);
    source_lock();
    call->done = socket_of(session) < 0;
    call->id = message->id = ++source.last_call_id;
    list_append(&source.calls, &call->link);
    source_unlock();

    session_send(session, message);

    source_lock();
    while (!call->done && source_wait(&call->answered, deadline_ms))
        continue;
    /* The daemon answers all that it is asked, so it is stopped or stuck. */
    if (!call->done) {
        source.dial_was_slow = true;
        shutdown(socket_of(session), SHUT_RDWR);
    }
    list_remove(&call->link);
    source_unlock();
    pthread_cond_destroy(&call->answered);
}

void session_synchronize(void) {
    source_lock();
    const uint64_t session = source.session;
    source_unlock();
    Wire__Empty empty = WIRE__EMPTY__INIT;
    struct call call = {0};
    session_call(session, &WIRE_MESSAGE(PING, ping, 0, &empty), &call, DIAL_TIMEOUT_MS);
    wire_message_free(call.answer);
}

bool mapping_is_outdated(const struct mapping *mapping) {
    source_lock();
    const struct memory *memory = mapping->memory;
    const bool outdated =
        memory->index >= 0 && !memory->import_fails && !mapping_is_current(mapping);
    source_unlock();
    return outdated;
}

void counters_label(struct page_counters *counters, struct memory *memory) {
    source_lock();
    const uint32_t used = (uint32_t)(counters - source.page->counters) + 1;
    atomic_store(&counters->memory, (uint32_t)(memory->index + 1));
    if (atomic_load(&source.page->counters_used) < used)
        atomic_store(&source.page->counters_used, used);
    source_unlock();
}

struct page_counters *counters_claim(struct memory *memory) {
    struct page_counters *counters = NULL;
    struct error ignored; /* without counters the daemon only asks us in vain */
    source_lock();
    for (size_t i = 0; i < PAGE_COUNTERS_MAX && !counters && prepare_page(&ignored) == 0; i++) {
        if (!source.counters_taken[i]) {
            source.counters_taken[i] = true;
            counters = &source.page->counters[i];
        }
    }
    source_unlock();
    if (counters)
        counters_label(counters, memory);
    return counters;
}

void counters_release(struct page_counters *counters) {
    source_lock();
    atomic_store(&counters->memory, 0);
    source.counters_taken[counters - source.page->counters] = false;
    source_unlock();
}
