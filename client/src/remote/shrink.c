#include "client/src/remote/shrink.h"

#include "client/src/base/callbacks.h"
#include "client/src/base/state.h"
#include "client/src/remote/connection.h"
#include "common/clock.h"
#include "common/log.h"

/* Under the lock. */
static struct shrinks {
    thread_body thread;
    bool has_thread;
    pthread_cond_t asked;
} shrinks;

void shrink_init(thread_body thread) {
    shrinks = (struct shrinks){.thread = thread, .asked = PTHREAD_COND_INITIALIZER};
    for (unsigned i = 0; i < connection.memory_count; i++)
        connection.memories[i]->shrink.id = 0;
}

static void tell(void) {
    DEBUG_ASSERT(mutex_is_held(&connection.send_lock));
    Wire__Shrinker body = WIRE__SHRINKER__INIT;
    body.can_shrink = callbacks_exist();
    state_lock();
    const bool is_understood = connection.connected && connection.dial.welcome->welcome->has_shrink;
    const uint64_t session = connection.session;
    state_unlock();
    if (is_understood)
        session_send_locked(session, &WIRE_MESSAGE(SHRINKER, shrinker, 0, &body));
}

void shrink_announce(void) {
    pthread_mutex_lock(&connection.send_lock);
    tell();
    pthread_mutex_unlock(&connection.send_lock);
}

void shrink_greet(void) {
    if (callbacks_exist())
        tell();
}

/* With no thread it stays unanswered, and the daemon goes on without this process. */
bool shrink_take(struct memory *memory, uint64_t id, const Wire__Shrink *asked) {
    if (!memory)
        return false;
    memory->shrink = (struct shrink){id, connection.session, asked->bytes, asked->is_own};
    struct error error;
    if (background_start_thread(&shrinks.has_thread, shrinks.thread, "gpucache-shrink", &error) < 0)
        log_warning("the pressure callbacks are not called: %s", error.text);
    pthread_cond_signal(&shrinks.asked);
    return true;
}

/* The one that has waited longest. */
static struct memory *find_asked(void) {
    struct memory *found = NULL;
    for (unsigned i = 0; i < connection.memory_count; i++) {
        struct memory *memory = connection.memories[i];
        if (memory->shrink.id && memory->shrink.session == connection.session &&
            (!found || memory->shrink.id < found->shrink.id))
            found = memory;
    }
    return found;
}

struct memory *shrink_await(struct shrink *shrink) {
    struct memory *memory;
    state_lock();
    while (!(memory = find_asked()))
        state_wait(&shrinks.asked, TIME_NEVER);
    *shrink = memory->shrink;
    memory->shrink.id = 0;
    state_unlock();
    return memory;
}

void shrink_answer(const struct shrink *shrink, uint64_t cached, uint64_t doubtful) {
    Wire__Shrunk body = WIRE__SHRUNK__INIT;
    body.cached = cached;
    body.doubtful = doubtful;
    session_send(shrink->session, &WIRE_MESSAGE(SHRUNK, shrunk, shrink->id, &body));
}
