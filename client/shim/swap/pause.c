#include "client/shim/swap/pause.h"

#include <stdlib.h>

#include "client/shim/capture.h"
#include "client/shim/loader.h"
#include "client/shim/swap/calls.h"
#include "client/shim/swap/drain.h"
#include "client/shim/swap/gate.h"
#include "client/shim/swap/holds.h"
#include "common/bytes.h"
#include "common/cancel.h"
#include "common/clock.h"
#include "common/log.h"

enum {
    IDLE_DRAIN_MS = 200,  /* a program whose work lasts longer is not idle */
    STAMP_SLACK_MS = 200, /* the daemon counts in ticks */
    TORTURE_DRAIN_MS = 200,
};

#define IN_A_CAPTURE "it is capturing a graph"
#define IN_USE "it is making calls"

static uint64_t torture_period;

/* These return NULL, or why not. */
static const char *await_work(uint64_t deadline_ms) {
    struct drain drain = {0};
    CUresult result = drain_begin(&drain, NULL);
    if (result == CUDA_SUCCESS)
        result = drain_wait(&drain, deadline_ms);
    drain_drop(&drain);
    if (result == CUDA_ERROR_NOT_READY)
        return "its kernels are still running";
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        return IN_A_CAPTURE;
    if (result != CUDA_SUCCESS) /* or others would wait for it without end */
        hold_awake("CUDA has failed in it");
    return holds_reason();
}

/* The gate stays open meanwhile, so a program that proves to be busy has not been held up. */
static const char *pause_idle(uint64_t idle_ms, uint64_t drain_ms) {
    uint64_t before, after;
    if (!gate_is_empty(&before) || clock_ms() - gate_last_call_ms() + STAMP_SLACK_MS < idle_ms)
        return IN_USE;
    const char *why_not = await_work(clock_ms() + min_u64(drain_ms, IDLE_DRAIN_MS));
    if (why_not)
        return why_not;
    gate_close();
    return gate_is_empty(&after) && after == before ? NULL : IN_USE;
}

/* A kernel may wait for the very call that is held up, hence the deadline. */
static const char *pause_busy(uint64_t drain_ms) {
    const uint64_t deadline_ms = time_after(clock_ms(), drain_ms);
    uint64_t sum;
    if (is_capturing())
        return IN_A_CAPTURE;
    gate_close();
    for (unsigned round = 0; !gate_is_empty(&sum); round++) {
        if (clock_ms() >= deadline_ms)
            return "one of its calls does not return";
        poll_pause(round);
    }
    return await_work(deadline_ms);
}

static const char *try_to_pause(uint64_t idle_ms, uint64_t drain_ms) {
    if (holds_check())
        return holds_reason();
    const char *why_not = idle_ms ? pause_idle(idle_ms, drain_ms) : pause_busy(drain_ms);
    return why_not ? why_not : holds_reason();
}

static void pause_program(uint64_t idle_ms, uint64_t drain_ms, struct error *why_not) {
    gate_lock();
    const char *reason = library->swap->is_quiet() ? NULL : try_to_pause(idle_ms, drain_ms);
    if (reason)
        gate_open();
    else
        library->swap->quiet();
    gate_unlock();
    if (reason)
        error_set(why_not, 0, "%s", reason);
    if (reason && idle_ms) /* so that it is next asked as a busy program is */
        library->swap->note_activity();
}

void pause_for_torture(void) {
    static _Atomic uint64_t calls;
    if (!(gate_flags & GATE_TORTURE) || ++calls % torture_period != 0)
        return;
    NO_CANCEL;
    SPARE_CAPTURES;
    struct error ignored;
    pause_program(0, TORTURE_DRAIN_MS, &ignored);
    library->swap->sleep();
}

void pause_start(void) {
    static const struct gate_calls calls = {pause_program, gate_want_stamp};
    if (!loader_is_watched()) {
        log_warning("this process cannot sleep, and is only counted: what started it has dropped "
                    "the shim from LD_PRELOAD; put gpucachectl run after that launcher");
        return;
    }
    const char *lacking = swap_calls_find(), *period = secure_getenv("GPUCACHE_TORTURE");
    if (lacking) {
        log_warning("this process cannot sleep, and is only counted: the driver lacks %s; upgrade "
                    "it to one for CUDA 12.5 or later",
                    lacking);
        return;
    }
    library->swap->start(&calls);
    holds_start();
    gate_start();
    if (period && (torture_period = strtoull(period, NULL, 10)))
        gate_flags |= GATE_TORTURE;
}
