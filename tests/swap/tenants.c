#include "tests/swap/tenants.h"

struct actor *tenant_start(enum way way, bool swaps) {
    const char *program = way != RUNTIME   ? "tests/swap/tenant-driver"
                          : on_simulator() ? "tests/swap/tenant-simulated"
                                           : "tests/swap/tenant-static";
    if (on_simulator()) /* where they are slow; a test that wants them says so */
        setenv("GPUCACHE_OPTIONS", "swap_digests=off", 0);
    struct actor *tenant = SPAWN(program, swaps ? "--swap" : NULL);
    DO(tenant, "start %d", way);
    return tenant;
}

struct actor *tenant_loaded(enum way way) {
    struct actor *tenant = tenant_start(way, true);
    DO(tenant, "load %d", LOAD_MIB);
    return tenant;
}

int order(const char *command, const struct actor *tenant) {
    char pid[16];
    snprintf(pid, sizeof pid, "%d", tenant->pid);
    return CTL_AS(AS(geteuid()), command, "--pid", pid);
}

uint64_t asleep(const struct actor *tenant) {
    return account_of(tenant->pid)->asleep;
}
