#include "daemon/server/restart.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "daemon/config/reload.h"
#include "daemon/server/log_queue.h"

static void bequeath_settings(const char *text, struct handover *handover) {
    const int descriptor = memfd_create_sized("gpucache-settings", strlen(text), true);
    if (descriptor >= 0 && write_quietly(descriptor, text, strlen(text)) == 0)
        handover_add(handover, BEQUEATHED_SETTINGS, descriptor);
}

void restart_daemon(struct server_setup *setup, uint64_t pause_ms) {
    reload_defer();
    struct handover handover;
    handover_begin(&handover);
    listener_bequeath(&setup->listener, &handover);
    store_bequeath(&setup->store, &handover);
    bequeath_settings(setup->settings.config.text ? setup->settings.config.text : "", &handover);
    if (handover_end(&handover) == 0) {
        /* No loop is left to act on these. */
        signal(SIGTERM, SIG_DFL);
        signal(SIGINT, SIG_DFL);
        sleep_us(1000 * (long)pause_ms);
        log_queue_flush();
        /* By its path first, which keeps the process's name. */
        execv((const char *)getauxval(AT_EXECFN), setup->argv);
        execv("/proc/self/exe", setup->argv);
    }
    log_error("cannot restart: %s", strerror(errno));
    log_queue_flush();
    _exit(EXIT_FAILURE);
}
