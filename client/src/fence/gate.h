/* Keeps the CUDA calls that would spoil a graph capture from overlapping one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum gate_use {
    /* Recording on a lazy stream: the event could be captured, or spoil a blocking stream's
       capture. */
    GATE_RECORD,
    /* Synchronizing a device because the application asks for it. */
    GATE_SYNCHRONIZE,
    /* Closing or freeing a segment, which may synchronize. Unannounced captures forbid it too. */
    GATE_CLOSE,
};

/* Returns false, and does not enter, if a capture forbids the use. */
bool gate_enter(enum gate_use use);
void gate_leave(void);

/* An announced capture. Opening waits for those inside, and returns whether it is the only one. */
bool gate_open_capture(void);
void gate_close_capture(void);
bool gate_has_capture(void);

/* Nothing tells us when a capture that was not announced ends. So it counts until its stream is
 * seen outside it, or for UNANNOUNCED_MS after it was last seen. */
enum { UNANNOUNCED_MS = 5000 };
void gate_notice_capture(const void *stream);
/* With NULL, all such captures are over. */
void gate_notice_no_capture(const void *stream);

void gate_after_fork(void);
