#include "daemon/config/usage.h"

#include "common/options.h"
#include "common/paths.h"

#define START_FLAGS "socket|config|set|store"

static const struct cli_flag flags[] = {
    {"socket", "PATH", CLI_FILE,
     "Where to listen. Default: $GPUCACHE_SOCKET; or else with users=all " NODE_SOCKET
     ", and otherwise gpucached.sock in $XDG_RUNTIME_DIR/gpucache or /tmp/gpucache-UID. A socket "
     "that systemd passes comes before all these.",
     CLI_IN(socket)},
    {"config", "FILE", CLI_FILE,
     "The settings, as an INI file; see gpucached.conf(5). Default: " DEFAULT_CONFIG
     ", if it exists.",
     CLI_IN(config)},
    {"set", "[MEMORY.]NAME=VALUE", CLI_SETTING,
     "One setting, which overrides the file. MEMORY is host, pinned, cuda for every GPU, cuda:N or "
     "a GPU's UUID.",
     .repeats = true},
    {"store", "PATH", CLI_FILE,
     "Leave named buffers with the \"gpucached --hold PATH\" that listens there, so that they "
     "outlive this daemon. Under systemd that is not needed.",
     CLI_IN(store)},
    {"check-config",
     .help = "Check the settings as a start on this node would, print each memory's capacity, and "
             "exit.",
     CLI_IN(only_checks)},
    {"check-driver",
     .help = "Exit with 1 if a start would wait for the NVIDIA driver, and else with 0.",
     CLI_IN(checks_driver)},
    {"hold", "PATH", CLI_FILE,
     "Serve no memory, but listen there and hold the named buffers of a daemon that has --store.",
     CLI_IN(hold)},
    {0},
};

static const struct cli_term rules[] = {
    {"limit.client", "The most that one process may hold, in each GPU unless a memory is named."},
    {"limit.user", "The same for each user who has no other limit."},
    {"limit.KIND.NAME",
     "The same for all processes of one user, group or cgroup. KIND is user, group or cgroup, and "
     "NAME is its name, number or path."},
    {"reserve.KIND.NAME", "Memory that is kept for them, and that nobody else may take."},
    {"gpus.limit.user, gpus.limit.KIND.NAME", "A limit on all GPUs together."},
    {"priority.user, priority.KIND.NAME",
     "The priority of a job that names none, from -1000 to 1000. A higher one is served first."},
    {"max_priority.user, max_priority.KIND.NAME", "The highest priority that a job may name."},
    {0},
};

const struct cli_program daemon_usage = {
    .main =
        {
            "gpucached",
            .summary = "Cache a node's GPU memory for all its processes",
            .details =
                "The daemon owns the memory of the node's GPUs, and some host memory, and leases "
                "it to programs. What one leaves idle it reclaims for whichever needs it. With no "
                "GPU it serves host memory alone, and for a driver that is not ready it waits.\n"
                "It stays in the foreground, logs to standard error, and listens on one Unix "
                "socket. Started by root it serves all users, and otherwise its own user and root. "
                "\"gpucachectl reload\" or SIGHUP makes it read its file again.\n"
                "Programs lease memory in segments, and a segment with no live block is idle. In a "
                "setting, a size is like 4096, 512MiB, 2G or 80%, and a time is in "
                "milliseconds or like 30s, 5min, 2h or never. Each is listed with its default.",
            .flags = flags,
            .forms = {{.flags = START_FLAGS},
                      {.selector = "check-config",
                       .flags = START_FLAGS,
                       .operands = {{"FILE", CLI_FILE, 0, 1}},
                       .at_most = "one file"},
                      {.selector = "check-driver", .flags = ""},
                      {.selector = "hold", .flags = ""}},
            CLI_SECTIONS({"Settings of each memory", .option_scopes = SCOPE_MEMORY},
                         {"Settings of the whole daemon", .option_scopes = SCOPE_DAEMON},
                         {"Limits, reservations and priorities", .terms = rules}),
            CLI_EXAMPLES(
                {"Leave a fifth of the first GPU to other programs",
                 "gpucached --set cuda:0.capacity=80%"},
                {"Give each user at most half of each GPU, and keep 20 GiB for a group",
                 "gpucached --set users=all --set limit.user=50% --set "
                 "reserve.group.ml=20GiB"},
                {"Try a file before it is installed", "gpucached --check-config new.conf"}),
        },
    .exit_statuses = CLI_TERMS({"0", "Stopped, or the check has passed"},
                               {"1", "Cannot start, or the driver is not ready"},
                               {"2", "Wrong usage, or a bad setting"}),
};
