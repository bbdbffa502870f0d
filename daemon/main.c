/* gpucached: the command line. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/flags.h"
#include "common/log.h"
#include "common/paths.h"
#include "common/text.h"
#include "daemon/config/reload.h"
#include "daemon/proc/device_nodes.h"
#include "daemon/server/server.h"

enum { EXIT_USAGE = 2, GO_ON = -1 };

struct arguments {
    const char *socket;
    bool only_checks;
};

static void print_help(void) {
    puts("Usage: gpucached [--socket PATH] [--config FILE] [--set [MEMORY.]NAME=VALUE]...\n"
         "       gpucached --check-config [FILE] [--set [MEMORY.]NAME=VALUE]...\n"
         "\n"
         "Owns the node's GPU memory and caches it for the processes of one user, or of all.\n"
         "SIGHUP makes it read the file again.\n"
         "\n"
         "  --socket PATH   where to listen; by default GPUCACHE_SOCKET, else\n"
         "                  $XDG_RUNTIME_DIR/gpucache/gpucached.sock, else under "
         "/tmp/gpucache-UID;\n"
         "                  with users=all, " NODE_SOCKET ". A socket that\n"
         "                  systemd passes takes its place\n"
         "  --config FILE   an INI file with a section per memory; by default\n"
         "                  " DEFAULT_CONFIG ", if it exists\n"
         "  --set SETTING   overrides the file; MEMORY is host, pinned, cuda, cuda:N or a GPU's "
         "UUID\n"
         "  --check-config  checks the settings as a start on this node would, and exits\n"
         "  --help          prints this help\n"
         "  --version       prints the version\n"
         "\n"
         "Example: gpucached --set cuda:0.capacity=80% --set host.capacity=4GiB\n"
         "         gpucached --set users=all --set limit.user=50% --set reserve.group.ml=20GiB\n"
         "\n"
         "Exit status: 0 stopped or checked, 1 cannot start, 2 bad arguments or settings.\n"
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
static int read_arguments(int argc, char **argv, struct arguments *arguments, struct node *node) {
    static const struct option flags[] = {
        {"socket", required_argument, NULL, 's'},
        {"config", required_argument, NULL, 'c'},
        {"set", required_argument, NULL, 'S'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {"check-config", no_argument, NULL, 'C'},
        {0},
    };
    struct error error;
    const char *operands[2] = {0}; /* the first, and the last of any others */
    for (int flag; (flag = flags_next(argc, argv, flags, &error)) != FLAGS_END;) {
        switch (flag) {
        case FLAGS_OPERAND:
            operands[operands[0] != NULL] = optarg;
            break;
        case 's':
            arguments->socket = optarg;
            break;
        case 'c':
            node->config_path = optarg;
            break;
        case 'C':
            arguments->only_checks = true;
            break;
        case 'S':
            if (config_add_argument(&node->arguments, optarg, &error) < 0)
                return fail(EXIT_USAGE, &error);
            break;
        case 'h':
            print_help();
            return EXIT_SUCCESS;
        case 'V':
            puts("gpucached " GPUCACHE_BUILD_VERSION);
            return EXIT_SUCCESS;
        default:
            log_error("%s; see gpucached --help", error.text);
            return EXIT_USAGE;
        }
    }
    for (; optind < argc; optind++) /* after "--" */
        operands[operands[0] != NULL] = argv[optind];
    const bool takes_file = arguments->only_checks && !node->config_path;
    if (takes_file)
        node->config_path = operands[0];
    if (!operands[takes_file])
        return GO_ON;
    log_error("unexpected argument \"%s\"; see gpucached --help", CLEAN(operands[takes_file]));
    return EXIT_USAGE;
}

static void find_devices(struct node *node) {
    node->device_count = cuda_find_devices(node->devices, DEVICES_MAX - 2, &node->no_gpu_reason);
    device_nodes_find(node->devices, node->device_count);
    if (node->device_count > 0)
        memfd_find_device(&node->devices[node->device_count++], true);
    memfd_find_device(&node->devices[node->device_count++], false);
}

/* Returns GO_ON or an exit status. */
static int read_settings(const struct arguments *arguments, struct server_setup *setup) {
    struct error error;
    int r = settings_read(&setup->settings, &setup->node, &error);
    if (r == 0) {
        if (!arguments->only_checks)
            settings_apply_to_log(&setup->settings);
        find_devices(&setup->node);
        r = settings_fit(&setup->settings, &setup->node, &error);
    }
    return r < 0 ? fail(r == -ENOMEM ? EXIT_FAILURE : EXIT_USAGE, &error) : GO_ON;
}

static int show_verdict(const struct server_setup *setup) {
    const struct settings *settings = &setup->settings;
    if (settings->path)
        printf("%s is valid on this node.\n", CLEAN(settings->path));
    else
        puts("There is no " DEFAULT_CONFIG "; the defaults and --set are valid on this node.");
    for (unsigned i = 0; i < setup->node.device_count; i++)
        printf("%s: a capacity of %s\n", setup->node.devices[i].name,
               BYTES(broker_capacity(settings->model, i)));
    return EXIT_SUCCESS;
}

/* It comes after CUDA has started, which can take seconds: clients that connected meanwhile would
 * time out. */
static int serve(const struct arguments *arguments, struct server_setup *setup) {
    struct error error;
    struct socket_paths paths;
    if (socket_paths_find(&paths, arguments->socket, &error) < 0)
        return fail(EXIT_USAGE, &error);
    const bool is_for_all = setup->settings.access.serves_all_users;
    /* The node's socket is the last that clients try. */
    const struct sockaddr_un *address = &paths.addresses[is_for_all ? paths.count - 1 : 0];
    const int r = setup->listener.inherited
                      ? listener_adopt(&setup->listener, &error)
                      : listener_open(&setup->listener, address, is_for_all, &error);
    return r < 0 || server_run(setup, &error) < 0 ? fail(EXIT_FAILURE, &error) : EXIT_SUCCESS;
}

static void take_descriptor(void *context, const char *name, int descriptor) {
    struct server_setup *setup = context;
    if (!listener_take(&setup->listener, descriptor))
        store_take(&setup->store, name, descriptor);
}

int main(int argc, char **argv) {
    log_setup("gpucached", LOG_LEVEL_INFO);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    reload_defer();
    struct arguments arguments = {0};
    static struct server_setup setup;
    setup.argv = argv;
    setup.listener = (struct listener)LISTENER_INIT;
    config_init(&setup.node.arguments);
    config_init(&setup.settings.config);
    handover_receive(take_descriptor, &setup);
    int status = read_arguments(argc, argv, &arguments, &setup.node);
    if (status == GO_ON)
        status = read_settings(&arguments, &setup);
    if (status == GO_ON)
        status = arguments.only_checks ? show_verdict(&setup) : serve(&arguments, &setup);
    store_close(&setup.store);
    settings_clear(&setup.settings);
    config_clear(&setup.node.arguments);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    log_error("cannot write to the standard output: %s", strerror(errno));
    return EXIT_FAILURE;
}
