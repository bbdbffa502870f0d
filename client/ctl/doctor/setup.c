/* How this process and the daemon are set up: options, versions, rights and limits. */
#include <gpucache.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/ctl/control.h"
#include "client/ctl/doctor/doctor.h"
#include "client/ctl/terminal.h"
#include "client/ctl/watch/shares.h"
#include "common/accounts.h"
#include "common/bytes.h"
#include "common/options.h"

/* CUDA takes dozens for each GPU. A user's 1,024 segments are 2 GiB if all are of the least size.
 */
enum { OWN_DESCRIPTORS_MIN = 256, USER_SEGMENTS_MIN = 1024 };

static void check_options(struct examination *exam) {
    static const char variable[] = "GPUCACHE_OPTIONS";
    const char *text = getenv(variable);
    if (!text || !*text)
        return;
    struct options options;
    struct error why;
    options_init(&options);
    if (options_parse(&options, SCOPE_POOL, text, &why) < 0)
        fail(find(exam, "options", variable, "%s", why.text), STATUS_FAILED,
             "correct it: with it no pool opens");
    else if (options.daemon == DAEMON_OFF)
        warn(find(exam, "options", variable, "with daemon=off, programs use no daemon"),
             "remove daemon=off to share memory");
    else
        find(exam, "options", variable, "%s", text);
}

void check_process(struct examination *exam) {
    check_options(exam);
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct finding *finding = find(exam, "descriptors", "this process", "it may have %ju open",
                                   (uintmax_t)limit.rlim_cur);
    if (limit.rlim_cur < OWN_DESCRIPTORS_MIN)
        warn(finding, "raise that to 1024 or more (ulimit -n 1024)");
}

static void check_versions(struct examination *exam, const Wire__Stats *stats) {
    struct finding *finding =
        find(exam, "versions", "", "gpucached %s, libgpucache %s, gpucachectl %s", stats->version,
             gpucache_version(), GPUCACHE_BUILD_VERSION);
    if (strcmp(stats->version, GPUCACHE_BUILD_VERSION) != 0)
        warn(finding, "they work together, with the older one's features; after an upgrade, "
                      "restart the daemon (systemctl restart gpucached)");
    else if (strcmp(gpucache_version(), GPUCACHE_BUILD_VERSION) != 0)
        warn(finding, "another installation's library is found first; check LD_LIBRARY_PATH");
}

static void check_clients(struct examination *exam, const Wire__Stats *stats) {
    for (size_t i = 0; i < stats->n_memories; i++) {
        const Wire__MemoryStats *memory = stats->memories[i];
        if (memory->unresponsive_clients)
            warn(find(exam, "clients", memory->name,
                      "clients that do not answer, and so keep their idle memory: %" PRIu64,
                      memory->unresponsive_clients),
                 "find them with gpucachectl stats, and resume them (kill -CONT) or end them");
        if (memory->delayed_clients)
            find(exam, "clients", memory->name,
                 "clients that keep their idle memory until a graph capture or a kernel ends: "
                 "%" PRIu64,
                 memory->delayed_clients);
    }
}

static void check_outsiders(struct examination *exam, const Wire__MemoryStats *memory) {
    if (memory->outside == 0)
        return;
    const struct shares shares = shares_of(memory);
    struct finding *finding =
        find(exam, "outsiders", memory->name, "programs outside gpucache hold %s; %s is free",
             BYTES(memory->outside), BYTES(shares.free));
    if (shares.outside > memory->capacity / 2)
        warn(finding, "find them with gpucachectl stats; no limit binds them, and their idle "
                      "memory serves nobody else");
}

void check_daemon(struct examination *exam) {
    Wire__Message *answer;
    struct error why;
    const int status = control_get_stats(exam->socket, &answer, &why);
    if (status != STATUS_OK) {
        fail(find(exam, "daemon", "", "%s", why.text), (enum exit_status)status,
             "restart the daemon");
        return;
    }
    const Wire__Stats *stats = answer->stats;
    find(exam, "daemon", "", "pid %u, up %s", stats->pid, duration_format(stats->uptime_ms).text);
    check_versions(exam, stats);
    find(exam, "permissions", user_name(geteuid()).text, "%s",
         stats->is_admin ? "an administrator"
                         : "an ordinary user; only admin_group sees others and sets limits");
    struct finding *finding = find(exam, "descriptors", "gpucached",
                                   "enough for %u segments of each user", stats->user_segments_max);
    if (stats->user_segments_max < USER_SEGMENTS_MIN)
        warn(finding, "raise the daemon's hard limit: LimitNOFILE=524288 in its unit, or "
                      "ulimit -Hn before it starts");
    check_clients(exam, stats);
    for (size_t i = 0; i < stats->n_memories; i++)
        check_outsiders(exam, stats->memories[i]);
    wire_message_free(answer);
}
