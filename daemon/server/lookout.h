/* Watches for a driver that was not ready. CUDA keeps its first answer for the life of a process,
 * so each look is a new one: gpucached --check-driver. */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct lookout {
    void (*on_look)(uv_loop_t *loop, bool is_ready);
    uv_timer_t timer;
    uv_process_t process;
    bool is_looking, is_ready;
    uint64_t started_ms, looked_ms;
};

/* It looks less often as time goes by. The two calls below do nothing if it is not started. */
void lookout_start(struct lookout *lookout, uv_loop_t *loop,
                   void (*on_look)(uv_loop_t *loop, bool is_ready));
/* Looks now, unless it has just done so. Returns whether a result is to come. */
bool lookout_hurry(struct lookout *lookout);
void lookout_stop(struct lookout *lookout);
