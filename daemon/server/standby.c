#include "daemon/server/standby.h"

#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/log.h"
#include "daemon/server/lookout.h"
#include "daemon/server/loop.h"
#include "daemon/server/restart.h"
#include "daemon/systemd/watchdog.h"

enum { REFUSALS_PER_TURN = 64 };

struct standby {
    struct server_setup *setup;
    struct error reason;
    struct lookout lookout;
    struct watchdog watchdog;
    uv_loop_t loop;
    uv_signal_t signals[STOP_SIGNALS];
    uv_poll_t listening;
};

static void refuse_callers(struct standby *standby) {
    Wire__Refuse body = WIRE__REFUSE__INIT;
    body.error = EAGAIN;
    body.report = standby->reason.text;
    for (int i = 0; i < REFUSALS_PER_TURN; i++) {
        const int socket =
            accept4(standby->setup->listener.socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket < 0)
            return;
        wire_send(socket, &WIRE_MESSAGE(REFUSE, refuse, 0, &body));
        close(socket);
    }
}

/* A client may have come because CUDA works now, so it waits for a fresh look. */
static void on_connection(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    struct standby *standby = poll->loop->data;
    if (lookout_hurry(&standby->lookout))
        uv_poll_stop(poll);
    else
        refuse_callers(standby);
}

static void on_look(uv_loop_t *loop, bool is_ready) {
    struct standby *standby = loop->data;
    if (is_ready) {
        log_info("the driver is ready; restarting");
        sd_notify(0, "STATUS=");
        watchdog_feed(&standby->watchdog);
        restart_daemon(standby->setup, 0);
    }
    uv_poll_start(&standby->listening, UV_READABLE, on_connection);
}

int standby_run(struct server_setup *setup, struct error *error) {
    struct standby standby = {.setup = setup};
    error_set(&standby.reason, 0,
              "pid %d is waiting for the NVIDIA driver (%s); check nvidia-smi as the daemon's "
              "user, or set wait_for_driver=off to serve host memory meanwhile",
              getpid(), setup->node.no_gpu_reason.text);
    int r = loop_open(&standby.loop, standby.signals, &standby, error);
    if (r < 0)
        return r;
    if ((r = uv_poll_init(&standby.loop, &standby.listening, setup->listener.socket)) < 0) {
        error_set(error, r, "cannot start: %s", strerror(-r));
    } else {
        log_warning("%s", standby.reason.text);
        sd_notifyf(0, "STATUS=Waiting for the NVIDIA driver: %s", setup->node.no_gpu_reason.text);
        /* systemd goes on watching a daemon that has restarted itself. */
        watchdog_start(&standby.watchdog, &standby.loop, setup->node.devices);
        lookout_start(&standby.lookout, &standby.loop, on_look);
        uv_poll_start(&standby.listening, UV_READABLE, on_connection);
        uv_run(&standby.loop, UV_RUN_DEFAULT);
        lookout_stop(&standby.lookout);
    }
    loop_close(&standby.loop);
    return r;
}
