#include "daemon/server/lookout.h"

#include <signal.h>

#include "common/bytes.h"
#include "common/macros.h"

enum { PAUSE_MS_MIN = 500, PAUSE_MS_MAX = 60000, PAUSES_PER_WAIT = 16 };

static void look(uv_timer_t *timer);

static void plan_look(struct lookout *lookout) {
    lookout->looked_ms = uv_now(lookout->timer.loop);
    const uint64_t pause_ms = (lookout->looked_ms - lookout->started_ms) / PAUSES_PER_WAIT;
    uv_timer_start(&lookout->timer, look, min_u64(max_u64(pause_ms, PAUSE_MS_MIN), PAUSE_MS_MAX),
                   0);
}

static void on_closed(uv_handle_t *handle) {
    struct lookout *lookout = CONTAINER_OF(handle, struct lookout, process);
    lookout->is_looking = false;
    if (!lookout->on_look)
        return;
    plan_look(lookout);
    lookout->on_look(handle->loop, lookout->is_ready);
}

static void on_end(uv_process_t *process, int64_t status, int signal) {
    CONTAINER_OF(process, struct lookout, process)->is_ready = status == 0 && signal == 0;
    uv_close((uv_handle_t *)process, on_closed);
}

static void look(uv_timer_t *timer) {
    static const char *argv[] = {"gpucached", "--check-driver", NULL};
    struct lookout *lookout = CONTAINER_OF(timer, struct lookout, timer);
    const uv_process_options_t options = {
        .exit_cb = on_end, .file = "/proc/self/exe", .args = (char **)argv};
    uv_timer_stop(timer);
    lookout->is_looking = true;
    lookout->is_ready = false;
    if (uv_spawn(timer->loop, &lookout->process, &options) < 0)
        uv_close((uv_handle_t *)&lookout->process, on_closed);
}

void lookout_start(struct lookout *lookout, uv_loop_t *loop,
                   void (*on_look)(uv_loop_t *loop, bool is_ready)) {
    *lookout = (struct lookout){.on_look = on_look, .started_ms = uv_now(loop)};
    uv_timer_init(loop, &lookout->timer);
    plan_look(lookout);
}

bool lookout_hurry(struct lookout *lookout) {
    if (lookout->on_look && !lookout->is_looking &&
        uv_now(lookout->timer.loop) >= lookout->looked_ms + PAUSE_MS_MIN)
        look(&lookout->timer);
    return lookout->is_looking;
}

void lookout_stop(struct lookout *lookout) {
    lookout->on_look = NULL;
    if (lookout->is_looking && !uv_is_closing((uv_handle_t *)&lookout->process))
        uv_process_kill(&lookout->process, SIGKILL);
}
