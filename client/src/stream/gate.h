/* Keeps the CUDA calls that would spoil a graph capture from overlapping one. */
#pragma once

#include <stdint.h>

#include "client/src/base/lock.h"

enum gate_use {
    /* Recording on a lazy stream: the event could be captured, or spoil a blocking stream's
       capture. */
    GATE_RECORD,
    /* Recording on the legacy stream for a free. Only a blocking stream's capture forbids it. */
    GATE_LEGACY,
    /* Synchronizing a device because the application asks for it. */
    GATE_SYNCHRONIZE,
    /* Closing or freeing a segment, which may synchronize, and fencing a whole context. Unannounced
       captures forbid these too. */
    GATE_CLOSE,
};

/* Returns false, and does not enter, if a capture forbids the use. */
bool gate_enter(enum gate_use use);
void gate_leave(void);
bool gate_allows(enum gate_use use);

/* Around a close, inside the gate and one at a time. It waits for the device, whose kernel may be
 * waiting for the program. So once it has *stalled*, nothing that the program calls waits for it.
 */
enum { STALLED_MS = 1000 };
void gate_note_close(bool begins);
bool gate_close_has_stalled(void);

/* An announced capture. Opening waits for those inside, and returns whether it is the only one. */
bool gate_open_capture(bool is_blocking);
void gate_close_capture(bool is_blocking);
bool gate_has_capture(void);

/* One that the shim has seen, which forbids GATE_CLOSE. Its beginning waits for those inside. */
void gate_observe_capture(bool begins);

/* Nothing tells us when a capture that was not announced ends. So it counts until its stream is
 * seen outside it, or for UNANNOUNCED_MS after it was last seen. */
enum { UNANNOUNCED_MS = 5000 };
void gate_notice_capture(const void *stream);
bool gate_has_unannounced_capture(void);
/* With NULL, all such captures are over. */
void gate_notice_no_capture(const void *stream);

/* For hits to read. */
extern struct gate_captures {
    atomic_uint announced;
    atomic_bool has_sightings;
} gate_captures __attribute__((visibility("hidden")));

/* Of either kind. It may say so for a while after the last has ended. */
static inline bool gate_may_have_capture(void) {
    return gate_captures.announced | gate_captures.has_sightings;
}

/* A way in for hits, which takes no lock. Any announced capture forbids it. */
static inline bool gate_enter_for_hit(struct lock_user *user) {
    user->is_in_gate = 1;
    if (LIKELY(!gate_captures.announced))
        return true;
    lock_leave(&user->is_in_gate);
    return false;
}

static inline void gate_leave_for_hit(struct lock_user *user) {
    lock_leave(&user->is_in_gate);
}

void gate_after_fork(void);
