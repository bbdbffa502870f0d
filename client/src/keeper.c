#include "client/src/keeper.h"

#include "client/src/pool.h"
#include "client/src/reach.h"
#include "client/src/source/state.h"
#include "client/src/watch/watch.h"
#include "common/clock.h"

enum {
    POLL_MS_MAX = 50, /* for fences that no slot took */
    ANSWER_MS = 20,   /* for the segments that a reclaim gave up, before it is answered anyway */
    EXIT_FENCES_MS = 1000, /* for kernels still running at exit */
    EXIT_WAIT_MS = 2000,
};

static void start_reclaim(struct memory *memory) {
    source_lock();
    const struct reclaim reclaim = memory->reclaim;
    if (!reclaim.started_ms)
        memory->reclaim.started_ms = clock_ms();
    source_unlock();
    if (reclaim.id && !reclaim.started_ms)
        pools_give_up(memory, (struct demand){.bytes = reclaim.bytes,
                                              .wanted_size = reclaim.wanted_size,
                                              .from = FROM_COUNTED});
}

static uint64_t handback_bytes(const struct memory *memory) {
    uint64_t bytes = 0;
    LIST_FOR_EACH (struct mapping, mapping, &source.mappings, link)
        if (mapping->memory == memory && mapping->is_handback && mapping->is_counted)
            bytes += mapping->size;
    return bytes;
}

/* Returns whether it must be called again soon. */
static bool tend(struct memory *memory) {
    start_reclaim(memory);
    source_flush(memory, true);

    Wire__Reclaimed answer = WIRE__RECLAIMED__INIT;
    pthread_mutex_lock(&source.send_lock); /* or what is to come could overtake the answer */
    source_lock();
    const struct reclaim reclaim = memory->reclaim;
    const bool is_answered =
        reclaim.id && reclaim.started_ms &&
        (memory->handbacks == 0 || clock_ms() >= reclaim.started_ms + ANSWER_MS);
    if (is_answered) {
        memory->reclaim.id = 0;
        answer.coming = memory->handbacks ? handback_bytes(memory) : 0;
    }
    const bool must_poll = memory->reclaim.id || !list_is_empty(&memory->outgoing);
    source_unlock();
    if (is_answered)
        session_send_locked(reclaim.session,
                            &WIRE_MESSAGE(RECLAIMED, reclaimed, reclaim.id, &answer));
    pthread_mutex_unlock(&source.send_lock);
    return must_poll;
}

static void answer_survey(void) {
    source_lock();
    const uint64_t id = source.survey_id, session = source.session;
    source.survey_id = 0;
    source_unlock();
    if (id)
        labels_send(session, id);
}

static bool has_unfinished_releases(struct memory *memory) {
    source_lock();
    bool found = false;
    LIST_FOR_EACH (struct mapping, mapping, &memory->outgoing, queue_link)
        found |= mapping_is_releasable(mapping);
    for (size_t i = 0; i < WIRE_SLOTS_MAX; i++)
        found |= memory->slots[i].session == source.session && memory->slots[i].busy;
    source_unlock();
    return found;
}

/* What a dead process holds goes to the driver, even if it is pending. So only a release that is
 * complete before the exit can serve a waiting client as it is, or keep a cache warm. */
static _Noreturn void finish(void) {
    const uint64_t deadline_ms = clock_ms() + EXIT_FENCES_MS;
    struct memory *memory;
    for (unsigned i = 0; (memory = source_memory_number(i)); i++) {
        pools_give_up(memory, (struct demand){.bytes = UINT64_MAX, .from = FROM_LEASED});
        for (;;) {
            source_flush(memory, false);
            if (!has_unfinished_releases(memory) || clock_ms() >= deadline_ms)
                break;
            sleep_us(200);
        }
    }
    /* The closer stops by itself, once it is out of the call that it may be in. */
    pthread_mutex_lock(&source.close_lock);
    pthread_mutex_unlock(&source.close_lock);
    source_lock();
    source.keeper_is_parked = true;
    pthread_cond_broadcast(&source.keeper_parked);
    source_unlock();
    park_thread();
}

void *keeper_run(void *unused) {
    (void)unused;
    gpu_never_restore_device();
    uint64_t poll_ms = TIME_NEVER, poll_interval_ms = 1;
    for (;;) {
        source_lock();
        while (!source.keeper_has_work &&
               source_wait(&source.keeper_wanted, min_u64(source.tick_ms, poll_ms)))
            continue;
        const bool page_is_new = source.page_is_new;
        const bool must_tick = page_is_new || clock_ms() >= source.tick_ms;
        if (source.keeper_has_work)
            poll_interval_ms = 1;
        source.keeper_has_work = source.page_is_new = false;
        /* Cleared first, so that a segment added during the sweep sets it again. */
        if (must_tick)
            source.tick_ms = TIME_NEVER;
        source_unlock();
        if (source.exiting)
            finish();

        if (page_is_new)
            pools_publish();
        if (must_tick) {
            reach_watch();
            const uint64_t tick_ms = pools_decay(clock_ms());
            source_lock();
            source.tick_ms = min_u64(source.tick_ms, tick_ms);
            source_unlock();
        }
        poll_ms = TIME_NEVER;
        struct memory *memory;
        for (unsigned i = 0; (memory = source_memory_number(i)); i++)
            if (tend(memory))
                poll_ms = clock_ms() + poll_interval_ms;
        poll_interval_ms = min_u64(poll_interval_ms + 1, POLL_MS_MAX);
        answer_survey();
    }
}

void keeper_tick_by(uint64_t time_ms) {
    source_lock();
    if (time_ms < source.tick_ms) {
        source.tick_ms = time_ms;
        keeper_wake();
    }
    source_unlock();
}

void keeper_finish(void) {
    const uint64_t deadline_ms = clock_ms() + EXIT_WAIT_MS;
    source_lock();
    const bool is_first = !atomic_exchange(&source.exiting, true);
    if (source.page)
        atomic_store(&source.page->is_exiting, true);
    keeper_wake();
    while (is_first && source.has_keeper && !source.keeper_is_parked &&
           source_wait(&source.keeper_parked, deadline_ms))
        continue;
    source_unlock();
}
