#include "daemon/server/restart.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"
#include "daemon/config/reload.h"

enum { LIFE_MS_MIN = 1000 }; /* a GPU that stays broken must not keep a core busy with restarts */

void restart_daemon(char **argv, struct store *store, struct listener *listener,
                    uint64_t uptime_ms) {
    reload_defer();
    struct handover handover;
    handover_begin(&handover);
    listener_bequeath(listener, &handover);
    store_bequeath(store, &handover);
    if (handover_end(&handover) < 0) {
        log_error("cannot restart: out of host memory");
        _exit(EXIT_FAILURE);
    }
    sleep_us(1000 * (long)excess(LIFE_MS_MIN, uptime_ms));
    /* By its path first, which keeps the process's name. */
    execv((const char *)getauxval(AT_EXECFN), argv);
    execv("/proc/self/exe", argv);
    log_error("cannot restart: %s", strerror(errno));
    _exit(EXIT_FAILURE);
}
