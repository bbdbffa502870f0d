/* The session, as the threads that use it see it: connecting, sending, calling, and the page. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "client/src/source/state.h"
#include "common/clock.h"
#include "common/text.h"

enum { ERRNO_MAX = 4095 };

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

int session_dial(bool insist, struct error *error) {
    if (is_connected())
        return 0;
    /* Here, not on the reader's thread, where getenv() could meet the application's setenv(). */
    struct socket_paths paths;
    if (socket_paths_find(&paths, NULL, error) < 0)
        return -ENOTCONN;
    const struct jobs jobs = jobs_from_environment();
    const struct process_name name = process_name();

    source_lock();
    source.paths = paths;
    source.jobs = jobs;
    source.name = name;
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

int session_connect(unsigned effort, struct error *error) {
    const int r = session_dial(effort & EFFORT_INSIST, error);
    return r < 0 && effort & EFFORT_SPAWN && !source.exiting ? session_spawn(error) : r;
}

static void explain_unserved(const struct memory *memory, struct error *error) {
    const char *reason = source.dial.welcome->welcome->no_gpu_reason;
    error_set(error, 0, "the daemon does not serve %s (%s): ", memory->name,
              uuid_format(memory->gpu.uuid).text);
    char denial[512];
    text_clean(denial, sizeof denial, memory_denial(memory));
    if (denial[0])
        error_append(error, "%s", denial);
    else if (strstr(memory->gpu.name, "MIG"))
        error_append(error, "a MIG instance needs a daemon of its own; start gpucached with that "
                            "instance in CUDA_VISIBLE_DEVICES, and name it in GPUCACHE_SOCKET");
    else
        error_append(error, "%s", reason[0] ? CLEAN(reason) : "check its CUDA_VISIBLE_DEVICES");
}

static void read_terms(const struct memory *memory, struct terms *terms) {
    const Wire__Memory *served = source.dial.welcome->welcome->memories[memory->index];
    terms->session = source.session;
    terms->timeout_ms = time_after(served->lease_timeout_ms, DIAL_TIMEOUT_MS);
    terms->index = (uint32_t)memory->index;
    terms->transports = served->transports;
    terms->failed_transports = memory->failed_transports;
    text_clean(terms->transport_note, sizeof terms->transport_note, served->transport_note);
}

int session_reach(const struct memory *memory, unsigned effort, struct terms *terms,
                  struct error *error) {
    if (source.exiting)
        error_set(error, 0, "the process is exiting");
    if (source.exiting || session_connect(effort, error) < 0)
        return -ENOTCONN;
    source_lock();
    const bool is_served = memory->index >= 0;
    if (is_served)
        read_terms(memory, terms);
    else if (source.connected)
        explain_unserved(memory, error);
    else
        *error = source.why_not;
    const bool must_show = admission_is_needed(memory);
    source_unlock();
    if (must_show)
        admission_seek(terms->session, memory);
    return is_served ? 0 : -ENOTCONN;
}

int session_await(unsigned effort, struct patience *patience, uint64_t limit_ms,
                  struct error *error) {
    const uint64_t deadline_ms = min_u64(patience->deadline_ms, time_after(clock_ms(), limit_ms));
    /* Whoever starts daemons need not be willing to wait for one. */
    if (effort & EFFORT_SPAWN && !source.exiting && session_connect(EFFORT_SPAWN, error) == 0)
        return 0;
    while (clock_ms() < deadline_ms && !source.exiting) {
        if (patience_pause(patience, error) < 0)
            return -EINTR;
        if (session_connect(effort & EFFORT_SPAWN, error) == 0)
            return 0;
    }
    return -ENOTCONN;
}

int session_lost(struct error *error) {
    return error_set(error, -ECONNRESET,
                     "the daemon has gone, or does not answer; check that gpucached runs");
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

/* With the lock held. Returns false, without an answer, once the thread wants to stop. */
static bool wait_patiently(struct call *call, uint64_t deadline_ms) {
    struct error ignored;
    while (!call->done && clock_ms() < deadline_ms) {
        if (source_wait(&source.answered, min_u64(deadline_ms, call->patience->next_poll_ms)))
            continue;
        source_unlock();
        const int r = patience_poll(call->patience, &ignored);
        source_lock();
        if (r < 0)
            return false;
    }
    return true;
}

/* With the lock held. */
static void cancel(uint64_t session, const struct call *call) {
    Wire__Cancel body = WIRE__CANCEL__INIT;
    body.request = call->id;
    source_unlock();
    session_send(session, &WIRE_MESSAGE(CANCEL, cancel, 0, &body));
    source_lock();
}

void session_call(uint64_t session, Wire__Message *message, struct call *call,
                  uint64_t timeout_ms) {
    uint64_t deadline_ms = time_after(clock_ms(), timeout_ms);
    /* Calls are sent in the order of their ids. */
    pthread_mutex_lock(&source.send_lock);
    source_lock();
    call->done = socket_of(session) < 0;
    call->id = message->id = ++source.last_call_id;
    list_append(&source.calls, &call->link);
    source_unlock();
    session_send_locked(session, message);
    pthread_mutex_unlock(&source.send_lock);

    source_lock();
    if (call->patience && !wait_patiently(call, deadline_ms)) {
        cancel(session, call);
        deadline_ms = clock_ms() + DIAL_TIMEOUT_MS;
    }
    while (!call->done && source_wait(&source.answered, deadline_ms))
        continue;
    /* The daemon answers all that it is asked, so it is stopped or stuck. */
    if (!call->done) {
        source.dial_was_slow = true;
        shutdown(socket_of(session), SHUT_RDWR);
    }
    list_remove(&call->link);
    source_unlock();
}

int call_result(const struct call *call, Wire__Message__BodyCase expected, struct error *error) {
    const Wire__Message *answer = call->answer;
    if (answer && answer->body_case == expected)
        return 0;
    if (call->patience && call->patience->is_interrupted)
        return patience_poll(call->patience, error);
    if (!answer)
        return session_lost(error);
    if (answer->body_case != WIRE__MESSAGE__BODY_REFUSE)
        return error_set(error, -EIO, "the daemon gave an answer of an unknown kind");
    text_clean(error->text, sizeof error->text, answer->refuse->report);
    const uint32_t code = answer->refuse->error;
    return code > 0 && code <= ERRNO_MAX ? -(int)code : -EIO;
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
    const bool outdated = mapping->memory->index >= 0 && !mapping_is_current(mapping);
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
