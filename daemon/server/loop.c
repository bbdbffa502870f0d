#include "daemon/server/loop.h"

#include <stdbool.h>
#include <string.h>

#include "common/log.h"

static void on_signal(uv_signal_t *handle, int number) {
    log_info("stopping: %s", strsignal(number));
    uv_stop(handle->loop);
}

int loop_open(uv_loop_t *loop, uv_signal_t signals[STOP_SIGNALS], void *data, struct error *error) {
    static const int numbers[STOP_SIGNALS] = {SIGTERM, SIGINT};
    int r = uv_loop_init(loop);
    const bool is_open = r == 0;
    loop->data = data;
    for (size_t i = 0; r == 0 && i < STOP_SIGNALS; i++)
        if ((r = uv_signal_init(loop, &signals[i])) == 0)
            r = uv_signal_start(&signals[i], on_signal, numbers[i]);
    if (r < 0 && is_open)
        loop_close(loop);
    return r < 0 ? error_set(error, r, "cannot start the event loop: %s", strerror(-r)) : 0;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void loop_close(uv_loop_t *loop) {
    uv_walk(loop, close_handle, NULL);
    uv_run(loop, UV_RUN_DEFAULT);
    uv_loop_close(loop);
}
