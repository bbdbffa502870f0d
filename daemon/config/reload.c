#include "daemon/config/reload.h"

#include <inttypes.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "common/log.h"
#include "common/text.h"

static void mask_hangup(int how) {
    sigset_t hangup;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    pthread_sigmask(how, &hangup, NULL);
}

void reload_defer(void) {
    mask_hangup(SIG_BLOCK);
}

static void read_settings(uv_work_t *work) {
    struct reload *reload = CONTAINER_OF(work, struct reload, work);
    reload->result = settings_read(&reload->settings, reload->node, NULL, &reload->error);
    if (reload->result == 0)
        reload->result = settings_fit(&reload->settings, reload->node, &reload->error);
}

static void finish(struct reload *reload) {
    if (reload->result == 0)
        reload->result = reload->apply(reload->context, &reload->settings, &reload->error);
    if (reload->result == 0) {
        log_info("reloaded the settings");
        sd_notify(0, "READY=1\nSTATUS=");
        return;
    }
    char line[sizeof reload->error.text];
    text_clean(line, sizeof line, reload->error.text);
    log_error("keeping the old settings: %s", reload->error.text);
    sd_notifyf(0, "READY=1\nSTATUS=Keeping the old settings: %s", line);
}

static void begin(struct reload *reload);

static void on_read(uv_work_t *work, int status) {
    (void)status;
    struct reload *reload = CONTAINER_OF(work, struct reload, work);
    if (reload->apply && !reload->is_outdated) {
        finish(reload);
        reload->report(reload->context, reload->result, &reload->error);
    }
    settings_clear(&reload->settings);
    reload->is_reading = false;
    if (reload->apply && reload->is_outdated)
        begin(reload);
}

static void begin(struct reload *reload) {
    reload->is_reading = true;
    reload->is_outdated = false;
    uv_queue_work(reload->signal.loop, &reload->work, read_settings, on_read);
}

void reload_request(struct reload *reload) {
    /* Type=notify-reload tells by the time which signal this answers. */
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, uv_hrtime() / 1000);
    if (reload->is_reading)
        reload->is_outdated = true;
    else
        begin(reload);
}

static void on_hangup(uv_signal_t *signal, int number) {
    (void)number;
    reload_request(CONTAINER_OF(signal, struct reload, signal));
}

int reload_start(struct reload *reload, uv_loop_t *loop, const struct node *node,
                 reload_apply *apply, reload_report *report, void *context) {
    reload->node = node;
    reload->apply = apply;
    reload->report = report;
    reload->context = context;
    int r = uv_signal_init(loop, &reload->signal);
    if (r == 0 && (r = uv_signal_start(&reload->signal, on_hangup, SIGHUP)) == 0)
        mask_hangup(SIG_UNBLOCK);
    return r;
}

void reload_stop(struct reload *reload) {
    reload->apply = NULL;
    reload_defer();
}
