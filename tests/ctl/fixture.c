#include "tests/ctl/fixture.h"

#include <inttypes.h>
#include <signal.h>

#include "common/macros.h"
#include "tests/support/runner.h"

static struct outcome outcome;

void fixture_daemon(uint64_t capacity) {
    sandbox_enter();
    CHECK_EQ(sandbox_daemon_stop(SIGTERM), 0);
    sandbox_forget_state();
    if (capacity > 0)
        fixture_restart(SIGTERM, capacity);
}

void fixture_restart(int signal, uint64_t capacity) {
    CHECK_EQ(sandbox_daemon_stop(signal), signal == SIGTERM ? 0 : 128 + signal);
    char setting[64];
    snprintf(setting, sizeof setting, "host.capacity=%" PRIu64, capacity);
    sandbox_daemon_start((const char *const[]){setting, NULL});
}

pid_t ctl_start(const char *const *arguments) {
    const char *argv[24] = {CTL_PROGRAM, "--socket", SANDBOX_SOCKET};
    for (size_t i = 3; *arguments; i++) {
        REQUIRE(i < LENGTH(argv) - 1);
        argv[i] = *arguments++;
    }
    return sandbox_run(argv, CTL_OUT, CTL_ERR);
}

const struct outcome *ctl_finish(pid_t pid) {
    outcome.status = sandbox_wait(pid);
    snprintf(outcome.out, sizeof outcome.out, "%s", sandbox_read(CTL_OUT));
    snprintf(outcome.err, sizeof outcome.err, "%s", sandbox_read(CTL_ERR));
    json_decref(outcome.json);
    outcome.json = json_loads(outcome.out, 0, NULL);
    return &outcome;
}

json_t *json_of(const struct outcome *run) {
    if (run->status != 0 || !run->json)
        printf("gpucachectl ended with status %d:\n%s", run->status, run->err);
    REQUIRE(run->status == 0 && run->json);
    return run->json;
}

const json_t *host_in(const json_t *stats) {
    return row_with(stats, "memories", "name", "host");
}
