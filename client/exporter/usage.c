#include "client/exporter/usage.h"

#include "client/exporter/address.h"

const struct cli_program exporter_usage = {
    .main =
        {
            "gpucache-exporter",
            .summary = "Serve gpucached's totals to Prometheus",
            .details =
                "It answers HTTP requests for /metrics by asking the daemon, which itself never "
                "listens on a network. With no daemon it serves gpucache_up 0.\n"
                "It has no authentication, so it serves nothing about a user or a process. For "
                "those, have \"gpucachectl metrics --by\" write a file for the node exporter.",
            CLI_FLAGS({"listen", "HOST:PORT", CLI_TEXT,
                       "Where to listen. An IPv6 host stands in brackets, and port 0 is any free "
                       "one.",
                       CLI_IN(listen)},
                      {"socket", "PATH", CLI_FILE,
                       "The daemon's socket. Default: $GPUCACHE_SOCKET, or else that of your own "
                       "daemon and then the node's.",
                       CLI_IN(socket)}),
            .forms = {{.selector = "listen"}},
            CLI_EXAMPLES(
                {"For a Prometheus on this node", "gpucache-exporter --listen " EXAMPLE_ADDRESS},
                {"On all interfaces", "gpucache-exporter --listen '[::]:19400'"}),
        },
    .exit_statuses = CLI_TERMS({"0", "Stopped by SIGTERM or SIGINT"}, {"1", "Cannot listen"},
                               {"2", "Wrong usage"}),
};
