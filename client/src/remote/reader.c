/* The thread that connects and reads the socket. It makes no CUDA call and takes no heap lock, so a
 * grant is never stuck behind the GPU. It never exits: it holds the page's mutex, and the daemon
 * takes that mutex's flag for the death of the process. */
#include "client/src/remote/reader.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/src/backing/descriptor.h"
#include "client/src/base/background.h"
#include "client/src/base/state.h"
#include "client/src/remote/activity.h"
#include "client/src/remote/connection.h"
#include "client/src/remote/counters.h"
#include "client/src/remote/credit.h"
#include "client/src/remote/memories.h"
#include "client/src/remote/shrink.h"
#include "client/src/remote/sleep.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"

enum { REDIAL_MS_MIN = 50, REDIAL_MS_MAX = 1000, SLOW_DIAL_MS = 1000 };

struct reader {
    uint64_t token;
    bool holds_page;
};

/* ---- Messages, handled with the lock held. Returning false ends the session. ---- */

static struct memory *memory_at(uint32_t index) {
    for (unsigned i = 0; i < connection.memory_count; i++)
        if (connection.memories[i]->index == (int)index)
            return connection.memories[i];
    return NULL;
}

static struct call *find_call(uint64_t id) {
    LIST_FOR_EACH (struct call, call, &connection.calls, link)
        if (call->id == id && !call->done)
            return call;
    return NULL;
}

static struct mapping *add_granted(const struct call *call, uint64_t id, uint64_t size) {
    struct mapping *mapping = mapping_new(call->memory, size);
    if (mapping) {
        mapping->transport = call->transport;
        mapping->instance = connection.instance;
        mapping->session = connection.session;
        mapping->id = id;
        map_insert(&mappings.current, &mapping->entry, id);
    }
    return mapping;
}

static bool on_grant_of_pages(struct call *call, const Wire__Grant *grant) {
    struct list pages = LIST_INIT(pages);
    for (uint64_t id = grant->segment; id - grant->segment < call->page_count; id++) {
        struct mapping *page = MAP_FIND(&mappings.current, id, struct mapping, entry)
                                   ? NULL
                                   : add_granted(call, id, grant->size);
        if (!page) {
            while ((page = LIST_POP(&pages, struct mapping, queue_link)))
                mapping_delete(page);
            return false;
        }
        list_append(&pages, &page->queue_link);
    }
    call->mapping = LIST_FIRST(&pages, struct mapping, queue_link);
    list_remove(&pages);
    return true;
}

static bool on_grant(struct call *call, const Wire__Grant *grant, int *descriptor) {
    struct mapping *mapping = MAP_FIND(&mappings.current, grant->segment, struct mapping, entry);
    if (!call->transport || grant->size == 0 || grant->size > BYTES_MAX ||
        grant->size % SEGMENT_UNIT ||
        (mapping && (mapping->state != MAPPING_SPARE || mapping->memory != call->memory ||
                     mapping->transport != call->transport)))
        return false;
    call->memory->room = grant->room;
    if (call->page_count)
        return on_grant_of_pages(call, grant);
    if (!mapping && !(mapping = add_granted(call, grant->segment, grant->size)))
        return false;
    if (!mapping->address) {
        descriptor_close(&mapping->descriptor);
        mapping->descriptor = *descriptor;
        *descriptor = -1;
    }
    mapping_set_state(mapping, MAPPING_HELD);
    fence_set_clear(&mapping->fences);
    call->mapping = mapping;
    return true;
}

static bool on_unmap(const Wire__Unmap *unmap) {
    for (size_t i = 0; i < unmap->n_segments; i++) {
        struct mapping *mapping =
            MAP_FIND(&mappings.current, unmap->segments[i], struct mapping, entry);
        if (!mapping) { /* an answer is owed all the same */
            if (!connection.memory_count || !(mapping = mapping_new(connection.memories[0], 0)))
                return false;
            mapping->instance = connection.instance;
            mapping->id = unmap->segments[i];
        } else if (mapping->state != MAPPING_SPARE) {
            return false;
        }
        mapping_queue_closing(mapping);
    }
    return true;
}

static bool on_reclaim(uint64_t id, const Wire__Reclaim *reclaim) {
    struct memory *memory = memory_at(reclaim->memory);
    if (!memory)
        return false;
    memory->reclaim =
        (struct reclaim){id, connection.session, reclaim->bytes, reclaim->wanted_size, 0};
    sweeper_wake();
    return true;
}

static bool on_sleep(const Wire__Message *message) {
    struct memory *memory = memory_at(message->sleep->memory);
    if (!memory || !memory->may_sleep)
        return false;
    sleep_orders_take(message, memory);
    return true;
}

static bool on_released(const Wire__Slot *released) {
    struct memory *memory = memory_at(released->memory);
    if (!memory || released->slot < 1 || released->slot > WIRE_SLOTS_MAX)
        return false;
    memory->slots[released->slot - 1].busy = false;
    memory->returns++;
    if (memory->handbacks > 0)
        sweeper_wake();
    return true;
}

/* Takes the message or the descriptor, where it keeps them. */
static bool on_message(Wire__Message **message, int *descriptor) {
    const Wire__Message *m = *message;
    switch (m->body_case) {
    case WIRE__MESSAGE__BODY_UNMAP:
        return on_unmap(m->unmap);
    case WIRE__MESSAGE__BODY_RECLAIM:
        return on_reclaim(m->id, m->reclaim);
    case WIRE__MESSAGE__BODY_SHRINK:
        return shrink_take(memory_at(m->shrink->memory), m->id, m->shrink);
    case WIRE__MESSAGE__BODY_RELEASED:
        return on_released(m->released);
    case WIRE__MESSAGE__BODY_SLEEP:
        return on_sleep(m);
    case WIRE__MESSAGE__BODY_SHED_BACKUP:
    case WIRE__MESSAGE__BODY_WAKE:
        sleep_orders_take(m, NULL);
        return true;
    case WIRE__MESSAGE__BODY_CREDITS:
        credits_take(m->credits);
        return true;
    case WIRE__MESSAGE__BODY_SURVEY:
        background.survey_id = m->id;
        sweeper_wake();
        return true;
    case WIRE__MESSAGE__BODY_NUDGE:
    case WIRE__MESSAGE__BODY__NOT_SET: /* from a later release */
        return true;
    default:
        break;
    }
    /* A caller gives up only by ending the session, and the next one then corrects the books. */
    struct call *call = find_call(m->id);
    if (!call ||
        (m->body_case == WIRE__MESSAGE__BODY_GRANT && !on_grant(call, m->grant, descriptor)) ||
        (m->body_case == WIRE__MESSAGE__BODY_BUFFER &&
         !(call->on_buffer && call->on_buffer(call, m->buffer, descriptor))))
        return false;
    if (call->descriptor) {
        *call->descriptor = *descriptor;
        *descriptor = -1;
    }
    call->answer = *message;
    *message = NULL;
    call->done = true;
    state_wake(WAKE_CALLERS);
    return true;
}

/* Only an answer has one. */
static bool may_get_descriptor(void) {
    LIST_FOR_EACH (struct call, call, &connection.calls, link)
        if (!(call->transport &
              (WIRE__TRANSPORT__TRANSPORT_IPC | WIRE__TRANSPORT__TRANSPORT_LOCAL)))
            return true;
    return false;
}

/* Reads under the lock, so that a fork never copies a descriptor that we have not noted. */
static bool read_messages(void) {
    connection.dial.reader.is_unguarded = !may_get_descriptor();
    int r = wire_read(&connection.dial.reader, connection.dial.socket);
    connection.page->reads++;
    while (r == 0 || r == -EAGAIN) {
        Wire__Message *message;
        int descriptor;
        if ((r = wire_next(&connection.dial.reader, &message, &descriptor)) < 0)
            return r == -EAGAIN;
        r = on_message(&message, &descriptor) ? 0 : -EBADMSG;
        wire_message_free(message);
        if (descriptor >= 0)
            close(descriptor);
    }
    return false;
}

static void serve(int socket) {
    for (bool go_on = true; go_on;) {
        poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, -1);
        state_lock();
        go_on = read_messages();
        state_unlock();
    }
}

/* ---- Beginning and ending ---- */

/* Moves the session's page to where the arenas write, and locks its mutex for good. */
static int adopt_page(struct reader *reader, int descriptor, struct error *error) {
    void *page =
        mmap(NULL, sizeof *connection.page, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (page == MAP_FAILED)
        return error_set(error, -ENODEV, "the daemon's shared page cannot be mapped: %s",
                         strerror(errno));
    madvise(page, sizeof *connection.page, MADV_DONTFORK);
    counters_copy_to(page);
    pthread_mutex_t *life = &connection.page->life;
    if (reader->holds_page) {
        pthread_mutex_unlock(life);
        pthread_mutex_destroy(life);
    }
    reader->holds_page = mremap(page, sizeof *connection.page, sizeof *connection.page,
                                MREMAP_MAYMOVE | MREMAP_FIXED, connection.page) != MAP_FAILED;
    if (!reader->holds_page) {
        munmap(page, sizeof *connection.page);
        return error_set(error, -ENODEV, "the daemon's shared page cannot be moved into place");
    }
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(life, &attributes);
    pthread_mutexattr_destroy(&attributes);
    (void)pthread_mutex_trylock(life);
    return 0;
}

static int begin_session(struct reader *reader, const struct socket_paths *paths, struct jobs jobs,
                         struct process_name name, struct error *error) {
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.token = reader->token;
    hello.is_first = !reader->holds_page;
    hello.name = name.text;
    hello.jobs = jobs.numbers;
    hello.n_jobs = jobs.count;
    struct dial dial;
    const uint64_t hello_ms = clock_ms();
    int r = dial_open(&dial, paths, &hello, error);
    if (r < 0)
        return r;

    pthread_mutex_lock(&connection.send_lock);
    state_lock();
    r = adopt_page(reader, dial.page_descriptor, error);
    if (r == 0) {
        close(dial.page_descriptor);
        dial.page_descriptor = -1;
        connection.dial = dial;
        activity_begin_session(hello_ms);
        connection.had_service = socket_is_of_service(dial.path);
        connection.instance = dial.welcome->welcome->instance;
        credits_take(dial.welcome->welcome->credits);
        connection.connected = background.page_is_new = true;
        for (unsigned i = 0; i < connection.memory_count; i++)
            memory_match(connection.memories[i]);
        counters_label_all();
        sweeper_wake();
    }
    const uint64_t session = connection.session;
    state_unlock();
    if (r == 0)
        connection.greet(session);
    else
        dial_close(&dial);
    pthread_mutex_unlock(&connection.send_lock);
    return r;
}

/* The old segments are never released: each is closed once it is empty and its fences complete. */
static void end_session(void) {
    shutdown(connection.dial.socket, SHUT_RDWR); /* frees a sender that is stuck */
    pthread_mutex_lock(&connection.send_lock);
    state_lock();
    if (!process_is_exiting())
        log_warning("lost the daemon; keeping all blocks, and connecting again when it is back");
    error_set(&connection.why_not, 0, "the daemon at %s has gone, or does not answer",
              connection.dial.path);
    dial_close(&connection.dial);
    connection.connected = false;
    connection.session++;
    background.survey_id = 0;
    credits_note_loss();
    map_clear(&mappings.current);
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link)
        if (mapping->state == MAPPING_SPARE)
            mapping_queue_outgoing(mapping);
    for (unsigned i = 0; i < connection.memory_count; i++) {
        memory_match(connection.memories[i]);
        connection.memories[i]->reclaim.id = 0;
        connection.memories[i]->told_local = true;
    }
    LIST_FOR_EACH (struct call, call, &connection.calls, link)
        call->done = true;
    state_wake(WAKE_CALLERS);
    sweeper_wake();
    state_unlock();
    pthread_mutex_unlock(&connection.send_lock);
}

static bool try_session(struct reader *reader, uint64_t pause_ms) {
    const uint64_t deadline_ms = clock_ms() + pause_ms;
    state_lock();
    while (connection.dials_started >= connection.dials_wanted &&
           state_wait(&connection.dial_wanted, process_is_exiting() ? TIME_NEVER : deadline_ms))
        continue;
    connection.dials_started++;
    const struct socket_paths paths = connection.paths;
    const struct jobs jobs = connection.jobs;
    const struct process_name name = connection.name;
    state_unlock();

    const uint64_t started_ms = clock_ms();
    struct error error;
    int r = begin_session(reader, &paths, jobs, name, &error);
    /* Only a process that was stopped takes so long, and the daemon has tired of it. */
    if (r < 0 && clock_ms() - started_ms >= WIRE_HELLO_TIMEOUT_MS)
        r = begin_session(reader, &paths, jobs, name, &error);

    state_lock();
    if (r < 0)
        connection.why_not = error;
    connection.dial_was_slow = r < 0 && clock_ms() - started_ms > SLOW_DIAL_MS;
    connection.dials_finished = connection.dials_started;
    pthread_cond_broadcast(&connection.dial_done);
    state_unlock();
    if (r == 0) {
        serve(connection.dial.socket);
        end_session();
    }
    return r == 0;
}

static void *reader_run(void *unused) {
    (void)unused;
    struct reader reader = {.token = clock_ns()};
    (void)!getrandom(&reader.token, sizeof reader.token, GRND_NONBLOCK);
    for (uint64_t pause_ms = REDIAL_MS_MIN;;)
        pause_ms =
            try_session(&reader, pause_ms) ? REDIAL_MS_MIN : min_u64(2 * pause_ms, REDIAL_MS_MAX);
    return NULL;
}

static bool is_connected(void) {
    state_lock();
    const bool connected = connection.connected;
    state_unlock();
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

    state_lock();
    connection.paths = paths;
    connection.jobs = jobs;
    connection.name = name;
    int r = counters_prepare_page(error);
    if (r == 0)
        r = background_start_thread(&connection.has_reader, reader_run, WIRE_READER_THREAD, error);
    if (r == 0 && (insist || !connection.dial_was_slow)) {
        const uint64_t wanted = connection.dials_wanted = connection.dials_started + 1;
        pthread_cond_signal(&connection.dial_wanted);
        while (!connection.connected && connection.dials_finished < wanted)
            state_wait(&connection.dial_done, TIME_NEVER);
    }
    if (r == 0 && !connection.connected)
        *error = connection.why_not;
    r = connection.connected ? 0 : -ENOTCONN;
    state_unlock();
    return r;
}
