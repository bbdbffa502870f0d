#include "client/src/runtime/sweeper.h"

#include <pthread.h>

#include "client/src/base/background.h"
#include "client/src/base/state.h"
#include "client/src/diagnostics/labels.h"
#include "client/src/pool/decay.h"
#include "client/src/pool/idle.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/usage.h"
#include "client/src/remote/activity.h"
#include "client/src/remote/connection.h"
#include "client/src/remote/memories.h"
#include "client/src/remote/sleep.h"
#include "client/src/runtime/reset.h"
#include "client/src/runtime/tab.h"
#include "client/src/source/giveback.h"
#include "client/src/source/handback.h"
#include "common/bytes.h"
#include "common/clock.h"

enum {
    POLL_MS_MAX = 50, /* for fences that no slot took */
    ANSWER_MS = 20,   /* for the segments that a reclaim gave up, before it is answered anyway */
    EXIT_FENCES_MS = 1000, /* for kernels still running at exit */
    EXIT_WAIT_MS = 2000,
};

static void start_reclaim(struct memory *memory) {
    state_lock();
    const struct reclaim reclaim = memory->reclaim;
    if (!reclaim.started_ms)
        memory->reclaim.started_ms = clock_ms();
    state_unlock();
    if (!reclaim.id || reclaim.started_ms)
        return;
    resets_notice();
    const uint64_t given =
        pools_give_up(memory, (struct trim_request){.bytes = reclaim.bytes,
                                                    .wanted_size = reclaim.wanted_size,
                                                    .from = FROM_COUNTED});
    tab_ask(memory, excess(reclaim.bytes, given));
}

static uint64_t handback_bytes(const struct memory *memory) {
    uint64_t bytes = 0;
    LIST_FOR_EACH (struct mapping, mapping, &mappings.all, link)
        if (mapping->memory == memory && mapping->is_handback && mapping->is_counted)
            bytes += mapping->size;
    return bytes;
}

/* Returns whether it must be called again soon. */
static bool tend(struct memory *memory) {
    start_reclaim(memory);
    source_flush(memory, true);
    source_give_back_if_owed(memory);

    Wire__Reclaimed answer = WIRE__RECLAIMED__INIT;
    pthread_mutex_lock(&connection.send_lock); /* or what is to come could overtake the answer */
    state_lock();
    const struct reclaim reclaim = memory->reclaim;
    const bool is_answered =
        reclaim.id && reclaim.started_ms &&
        (memory->handbacks + tab_owed(memory) == 0 || clock_ms() >= reclaim.started_ms + ANSWER_MS);
    if (is_answered) {
        memory->reclaim.id = 0;
        answer.coming = (memory->handbacks ? handback_bytes(memory) : 0) + tab_owed(memory);
    }
    /* Not by the list, which is empty while another thread flushes it. */
    const bool must_poll = memory->reclaim.id || memory->handbacks > 0;
    state_unlock();
    if (is_answered)
        session_send_locked(reclaim.session,
                            &WIRE_MESSAGE(RECLAIMED, reclaimed, reclaim.id, &answer));
    pthread_mutex_unlock(&connection.send_lock);
    return sleep_reassure(memory) || must_poll;
}

static void answer_survey(void) {
    state_lock();
    const uint64_t id = background.survey_id, session = connection.session;
    background.survey_id = 0;
    state_unlock();
    if (id)
        labels_send(session, id);
}

static bool has_unfinished_releases(struct memory *memory) {
    state_lock();
    bool found = false;
    LIST_FOR_EACH (struct mapping, mapping, &memory->outgoing, queue_link)
        found |= mapping_is_releasable(mapping);
    for (size_t i = 0; i < WIRE_SLOTS_MAX; i++)
        found |= memory->slots[i].session == connection.session && memory->slots[i].busy;
    state_unlock();
    return found;
}

/* What a dead process holds goes to the driver, even if it is pending. So only a release that is
 * complete before the exit can serve a waiting client as it is, or keep a cache warm. */
static _Noreturn void finish(void) {
    const uint64_t deadline_ms = clock_ms() + EXIT_FENCES_MS;
    struct memory *memory;
    for (unsigned i = 0; (memory = memory_number(i)); i++) {
        pools_give_up(memory, (struct trim_request){.bytes = UINT64_MAX, .from = FROM_LEASED});
        for (;;) {
            source_flush(memory, false);
            if (!has_unfinished_releases(memory) || clock_ms() >= deadline_ms)
                break;
            sleep_us(200);
        }
    }
    /* The closer stops by itself, once it is out of the call that it may be in. */
    pthread_mutex_lock(&mappings.close_lock);
    pthread_mutex_unlock(&mappings.close_lock);
    state_lock();
    background.sweeper_has_stopped = true;
    pthread_cond_broadcast(&background.sweeper_stopped);
    state_unlock();
    background_stop_here();
}

/* Hits need segments, and while there are any a sweep is always planned. */
static void look_for_hits(uint64_t *trace) {
    const uint64_t before = *trace;
    *trace = pools_trace_of_use();
    if (*trace != before)
        activity_note();
    pools_summarize();
    state_lock();
    background.look_ms = activity_next_look_ms(background.tick_ms != TIME_NEVER);
    state_unlock();
}

void *sweeper_run(void *unused) {
    (void)unused;
    uint64_t trace = 0;
    uint64_t poll_ms = TIME_NEVER, poll_interval_ms = 1;
    for (;;) {
        state_lock();
        while (!background.sweeper_has_work &&
               state_wait(&state.sweeper_wanted,
                          min_u64(min_u64(background.tick_ms, background.look_ms), poll_ms)))
            continue;
        const bool page_is_new = background.page_is_new;
        const bool must_tick = page_is_new || clock_ms() >= background.tick_ms;
        const bool must_look = must_tick || clock_ms() >= background.look_ms;
        if (background.sweeper_has_work)
            poll_interval_ms = 1;
        background.sweeper_has_work = background.page_is_new = false;
        /* Cleared first, so that a segment added during the sweep sets it again. */
        if (must_tick)
            background.tick_ms = TIME_NEVER;
        state_unlock();
        if (process_is_exiting())
            finish();

        if (page_is_new)
            pools_publish();
        if (must_tick) {
            resets_notice();
            reach_watch();
            const uint64_t tick_ms = pools_decay(clock_ms());
            state_lock();
            background.tick_ms = min_u64(background.tick_ms, tick_ms);
            state_unlock();
        }
        if (must_look)
            look_for_hits(&trace);
        poll_ms = TIME_NEVER;
        struct memory *memory;
        for (unsigned i = 0; (memory = memory_number(i)); i++)
            if (tend(memory))
                poll_ms = clock_ms() + poll_interval_ms;
        poll_interval_ms = min_u64(poll_interval_ms + 1, POLL_MS_MAX);
        answer_survey();
    }
}

void sweeper_finish(void) {
    const uint64_t deadline_ms = clock_ms() + EXIT_WAIT_MS;
    state_lock();
    const bool is_first = !atomic_exchange(&state.exiting, true);
    if (connection.page)
        atomic_store(&connection.page->is_exiting, true);
    sweeper_wake();
    while (is_first && background.has_sweeper && !background.sweeper_has_stopped &&
           state_wait(&background.sweeper_stopped, deadline_ms))
        continue;
    state_unlock();
}
