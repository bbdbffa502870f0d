/* gpucached: the command line. */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/paths.h"
#include "daemon/config.h"
#include "daemon/server.h"

#define DEFAULT_CONFIG "/etc/gpucache/gpucached.conf"

enum { EXIT_USAGE = 2, GO_ON = -1 };

struct arguments {
    const char *socket, *config_path;
};

static void print_help(void) {
    puts("Usage: gpucached [--socket PATH] [--config FILE] [--set [MEMORY.]NAME=VALUE]...\n"
         "\n"
         "Owns the node's GPU memory and caches it for the processes of one user, or of all.\n"
         "\n"
         "  --socket PATH   where to listen; by default GPUCACHE_SOCKET, else\n"
         "                  $XDG_RUNTIME_DIR/gpucache/gpucached.sock, else under "
         "/tmp/gpucache-UID;\n"
         "                  with users=all, " NODE_SOCKET "\n"
         "  --config FILE   an INI file with a section per memory; by default\n"
         "                  " DEFAULT_CONFIG ", if it exists\n"
         "  --set SETTING   overrides the file; MEMORY is host, pinned, cuda, cuda:N or a GPU's "
         "UUID\n"
         "  --help, --version\n"
         "\n"
         "Example: gpucached --set cuda:0.capacity=80% --set host.capacity=4GiB\n"
         "         gpucached --set users=all --set limit.user=50% --set reserve.group.ml=20GiB\n"
         "\n"
         "Limits and reservations, in each GPU unless a memory is named:\n"
         "  limit.client, limit.user\n"
         "      For each process, and for each user that has no limit of its own.\n"
         "  limit.KIND.NAME, reserve.KIND.NAME\n"
         "      KIND is user, group or cgroup; NAME is a name, a number or a path.\n"
         "\n"
         "Settings, with their defaults:");
    for (size_t i = 0; i < option_spec_count; i++)
        if (option_specs[i].scopes & (SCOPE_MEMORY | SCOPE_DAEMON))
            printf("  %s=%s\n      %s\n", option_specs[i].name, option_specs[i].default_text,
                   option_specs[i].help);
}

static int fail(int status, const struct error *error) {
    log_error("%s", error->text);
    return status;
}

/* Returns GO_ON or an exit status. */
static int read_arguments(int argc, char **argv, struct arguments *arguments,
                          struct config *config) {
    static const struct option flags[] = {
        {"socket", required_argument, NULL, 's'}, {"config", required_argument, NULL, 'c'},
        {"set", required_argument, NULL, 'S'},    {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},      {0},
    };
    struct error error;
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        switch (flag) {
        case 's':
            arguments->socket = optarg;
            break;
        case 'c':
            arguments->config_path = optarg;
            break;
        case 'S':
            if (config_add_argument(config, optarg, &error) < 0)
                return fail(EXIT_USAGE, &error);
            break;
        case 'h':
            print_help();
            return EXIT_SUCCESS;
        case 'V':
            puts("gpucached " GPUCACHE_BUILD_VERSION);
            return EXIT_SUCCESS;
        default:
            log_error("see gpucached --help");
            return EXIT_USAGE;
        }
    }
    if (optind == argc)
        return GO_ON;
    log_error("unexpected argument \"%s\"; see gpucached --help", argv[optind]);
    return EXIT_USAGE;
}

static int serve(const struct arguments *arguments, struct server_setup *setup) {
    struct config *config = setup->config;
    struct error error;
    struct socket_paths paths;
    const char *config_path = arguments->config_path;
    if (!config_path && access(DEFAULT_CONFIG, F_OK) == 0)
        config_path = DEFAULT_CONFIG;
    if (config_path && config_read_file(config, config_path, &error) < 0)
        return fail(EXIT_USAGE, &error);
    struct options general;
    config_resolve(config, NULL, &general);
    log_setup("gpucached", (enum log_level)general.log_level);
    log_limit(general.max_log_bytes);
    setup->exit_idle_ms = general.exit_idle_ms;
    if (access_init(&setup->access, &general, &error) < 0 ||
        socket_paths_find(&paths, arguments->socket, &error) < 0)
        return fail(EXIT_USAGE, &error);
    const bool is_for_all = setup->access.serves_all_users;

    /* CUDA can take seconds to start, and clients that connected meanwhile would time out. */
    setup->device_count = cuda_find_devices(setup->devices, DEVICES_MAX - 2, &setup->no_gpu_reason);
    if (setup->device_count > 0)
        memfd_find_device(&setup->devices[setup->device_count++], true);
    memfd_find_device(&setup->devices[setup->device_count++], false);
    for (unsigned i = 0; i < setup->device_count; i++)
        config_resolve(config, &setup->devices[i], &setup->options[i]);
    config_warn_unused(config);

    /* The node's socket is the last that clients try. */
    const struct sockaddr_un *address = &paths.addresses[is_for_all ? paths.count - 1 : 0];
    if (listener_open(&setup->listener, address, is_for_all, &error) < 0)
        return fail(EXIT_FAILURE, &error);
    const int r = server_run(setup, &error);
    return r < 0 ? fail(r == -EINVAL ? EXIT_USAGE : EXIT_FAILURE, &error) : EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    log_setup("gpucached", LOG_LEVEL_INFO);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct arguments arguments = {0};
    struct config config;
    config_init(&config);
    static struct server_setup setup;
    setup.argv = argv;
    setup.config = &config;
    store_open(&setup.store);
    int status = read_arguments(argc, argv, &arguments, &config);
    if (status == GO_ON)
        status = serve(&arguments, &setup);
    store_close(&setup.store);
    config_clear(&config);
    return status;
}
