#include "client/src/stream/gate.h"

#include <pthread.h>
#include <stdatomic.h>

#include "client/src/base/callbacks.h"
#include "common/clock.h"
#include "common/macros.h"

struct sighting {
    const void *stream;
    uint64_t until_ms;
};

static struct gate {
    pthread_mutex_t lock;
    pthread_cond_t emptied;
    unsigned inside, opening;
    unsigned observed; /* captures that the shim has seen begin */
    atomic_uint announced_blocking;
    _Atomic uint64_t stalls_ms; /* of the close that is under way, or 0 */
    struct sighting sightings[16];
} gate = {.lock = PTHREAD_MUTEX_INITIALIZER, .emptied = PTHREAD_COND_INITIALIZER};

struct gate_captures gate_captures;

void gate_after_fork(void) {
    gate_captures = (struct gate_captures){0};
    gate = (struct gate){.lock = PTHREAD_MUTEX_INITIALIZER, .emptied = PTHREAD_COND_INITIALIZER};
}

static bool has_unannounced(void) {
    if (!gate_captures.has_sightings)
        return false;
    const uint64_t now_ms = clock_ms();
    bool found = false;
    for (size_t i = 0; i < LENGTH(gate.sightings); i++)
        found |= gate.sightings[i].until_ms > now_ms;
    gate_captures.has_sightings = found;
    return found;
}

bool gate_enter(enum gate_use use) {
    pthread_mutex_lock(&gate.lock);
    const bool allowed = use == GATE_LEGACY
                             ? !gate.announced_blocking && !gate.opening
                             : !gate_captures.announced &&
                                   (use != GATE_CLOSE || (!gate.observed && !has_unannounced()));
    gate.inside += allowed;
    pthread_mutex_unlock(&gate.lock);
    return allowed;
}

void gate_leave(void) {
    pthread_mutex_lock(&gate.lock);
    if (--gate.inside <= 1)
        pthread_cond_broadcast(&gate.emptied);
    pthread_mutex_unlock(&gate.lock);
}

bool gate_allows(enum gate_use use) {
    const bool allowed = gate_enter(use);
    if (allowed)
        gate_leave();
    return allowed;
}

void gate_note_close(bool begins) {
    pthread_mutex_lock(&gate.lock);
    gate.stalls_ms = begins ? clock_ms() + STALLED_MS : 0;
    pthread_cond_broadcast(&gate.emptied);
    pthread_mutex_unlock(&gate.lock);
}

bool gate_close_has_stalled(void) {
    const uint64_t stalls_ms = gate.stalls_ms;
    return stalls_ms && clock_ms() >= stalls_ms;
}

/* A close that has stalled is long past the point at which CUDA looks for a capture. */
static void await_those_inside(void) {
    while (gate.inside > (unsigned)gate_close_has_stalled()) {
        const uint64_t until_ms = gate.stalls_ms;
        const struct timespec until = timespec_of(until_ms);
        if (until_ms > clock_ms())
            pthread_cond_clockwait(&gate.emptied, &gate.lock, CLOCK_MONOTONIC, &until);
        else if (gate.inside > (until_ms != 0))
            pthread_cond_wait(&gate.emptied, &gate.lock);
    }
}

void gate_observe_capture(bool begins) {
    pthread_mutex_lock(&gate.lock);
    gate.observed += begins ? 1 : -1U;
    if (begins)
        await_those_inside();
    pthread_mutex_unlock(&gate.lock);
}

bool gate_open_capture(bool is_blocking) {
    callbacks_pause(true);
    pthread_mutex_lock(&gate.lock);
    const bool is_first = gate_captures.announced++ == 0;
    gate.announced_blocking += is_blocking;
    gate.opening++;
    await_those_inside();
    gate.opening--;
    pthread_mutex_unlock(&gate.lock);
    lock_users_await_gate();
    return is_first;
}

void gate_close_capture(bool is_blocking) {
    gate.announced_blocking -= is_blocking;
    gate_captures.announced--;
    callbacks_resume();
}

bool gate_has_capture(void) {
    return gate_captures.announced > 0;
}

void gate_notice_capture(const void *stream) {
    pthread_mutex_lock(&gate.lock);
    struct sighting *chosen = &gate.sightings[0];
    for (size_t i = 0; i < LENGTH(gate.sightings) && chosen->stream != stream; i++)
        if (gate.sightings[i].stream == stream || gate.sightings[i].until_ms < chosen->until_ms)
            chosen = &gate.sightings[i];
    *chosen = (struct sighting){stream, clock_ms() + UNANNOUNCED_MS};
    gate_captures.has_sightings = true;
    pthread_mutex_unlock(&gate.lock);
}

bool gate_has_unannounced_capture(void) {
    pthread_mutex_lock(&gate.lock);
    const bool found = has_unannounced();
    pthread_mutex_unlock(&gate.lock);
    return found;
}

void gate_notice_no_capture(const void *stream) {
    if (!gate_captures.has_sightings)
        return;
    pthread_mutex_lock(&gate.lock);
    for (size_t i = 0; i < LENGTH(gate.sightings); i++)
        if (!stream || gate.sightings[i].stream == stream)
            gate.sightings[i] = (struct sighting){0};
    has_unannounced();
    pthread_mutex_unlock(&gate.lock);
}
