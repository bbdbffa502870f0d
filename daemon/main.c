/* gpucached: does what its command line asks. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/cli/parse.h"
#include "common/log.h"
#include "common/paths.h"
#include "common/shim.h"
#include "common/text.h"
#include "daemon/backend/descriptors.h"
#include "daemon/config/reload.h"
#include "daemon/config/usage.h"
#include "daemon/proc/device_nodes.h"
#include "daemon/server/holder.h"
#include "daemon/server/log_queue.h"
#include "daemon/server/restart.h"
#include "daemon/server/server.h"
#include "daemon/server/standby.h"

enum { EXIT_USAGE = 2, GO_ON = -1 };

/* After a restart of its own: the file that was in force. */
static FILE *last_good_file;

static int fail(int status, const struct error *error) {
    log_error("%s", error->text);
    return status;
}

static int fill_node(const struct cli_line *line, const struct arguments *arguments,
                     struct node *node, struct error *error) {
    if (arguments->config && line->operands[0])
        return error_set(error, -EINVAL, "unexpected argument \"%s\"; --config names the file",
                         CLEAN(line->operands[0]));
    node->config_path = arguments->config ? arguments->config : line->operands[0];
    int r = 0;
    size_t cursor = 0;
    for (const char *setting; r == 0 && (setting = cli_next_value(line, "set", &cursor));)
        r = config_add_argument(&node->arguments, setting, error);
    return r;
}

/* Returns GO_ON or an exit status. */
static int read_arguments(int argc, char **argv, struct arguments *arguments, struct node *node) {
    struct cli_line line;
    struct error error;
    int r = cli_parse(&line, &daemon_usage, argc, argv, arguments, &error);
    if (r == -EINVAL)
        cli_point_to_help(&line, &error);
    if (r == 0 && line.form)
        r = fill_node(&line, arguments, node, &error);
    cli_line_free(&line);
    if (r < 0)
        return fail(r == -ENOMEM ? EXIT_FAILURE : EXIT_USAGE, &error);
    return line.form ? GO_ON : EXIT_SUCCESS;
}

static void find_devices(struct node *node) {
    node->device_count = cuda_find_devices(node->devices, DEVICES_MAX - 2, &node->no_gpu_reason,
                                           &node->is_driver_pending);
    device_nodes_find(node->devices, node->device_count);
    if (node->device_count > 0)
        memfd_find_device(&node->devices[node->device_count++], true);
    memfd_find_device(&node->devices[node->device_count++], false);
}

static bool must_wait(const struct server_setup *setup) {
    return setup->node.is_driver_pending && setup->settings.general.wait_for_driver;
}

static int load(const struct arguments *arguments, struct server_setup *setup, FILE *substitute,
                struct error *error) {
    const int r = settings_read(&setup->settings, &setup->node, substitute, error);
    if (r < 0)
        return r;
    if (!arguments->only_checks)
        settings_apply_to_log(&setup->settings);
    if (setup->node.device_count == 0)
        find_devices(&setup->node);
    return must_wait(setup) && !arguments->only_checks
               ? 0
               : settings_fit(&setup->settings, &setup->node, error);
}

/* Returns GO_ON or an exit status. */
static int read_settings(const struct arguments *arguments, struct server_setup *setup) {
    struct error error;
    int r = load(arguments, setup, NULL, &error);
    /* A file cannot be judged whole without the GPUs. */
    if (last_good_file && (r < 0 || must_wait(setup))) {
        if (r < 0)
            log_error("keeping the old settings: %s", error.text);
        settings_clear(&setup->settings);
        rewind(last_good_file);
        r = load(arguments, setup, last_good_file, &error);
    }
    if (last_good_file)
        fclose(last_good_file);
    return r < 0 ? fail(r == -ENOMEM ? EXIT_FAILURE : EXIT_USAGE, &error) : GO_ON;
}

static int check_driver(struct node *node) {
    find_devices(node);
    if (node->is_driver_pending)
        return fail(EXIT_FAILURE, &node->no_gpu_reason);
    puts(node->device_count > 1 ? "The driver is ready." : "There is no GPU to wait for.");
    return EXIT_SUCCESS;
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
    int r = setup->listener.inherited
                ? listener_adopt(&setup->listener, &error)
                : listener_open(&setup->listener, address, SOCK_STREAM, is_for_all, &error);
    if (r == 0 && arguments->store && !must_wait(setup))
        r = store_use_holder(&setup->store, arguments->store, &error);
    if (r == 0)
        r = must_wait(setup) ? standby_run(setup, &error) : server_run(setup, &error);
    return r < 0 ? fail(EXIT_FAILURE, &error) : EXIT_SUCCESS;
}

static int run(const struct arguments *arguments, struct server_setup *setup) {
    if (arguments->checks_driver)
        return check_driver(&setup->node);
    if (!arguments->only_checks) {
        log_queue_start();
        descriptors_raise_limit();
    }
    struct error error;
    if (arguments->hold && holder_run(arguments->hold, &error) < 0)
        return fail(EXIT_FAILURE, &error);
    const int status = read_settings(arguments, setup);
    return status != GO_ON          ? status
           : arguments->only_checks ? show_verdict(setup)
                                    : serve(arguments, setup);
}

static void take_descriptor(void *context, const char *name, int descriptor) {
    struct server_setup *setup = context;
    if (strcmp(name, BEQUEATHED_SETTINGS) == 0)
        last_good_file = fdopen(descriptor, "r");
    else if (!listener_take(&setup->listener, name, descriptor))
        store_take(&setup->store, name, descriptor);
}

int main(int argc, char **argv) {
    log_setup("gpucached", LOG_LEVEL_INFO);
    setenv(SHIM_VARIABLE, "off", 1); /* a job may have started it */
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
        status = run(&arguments, &setup);
    listener_close(&setup.listener);
    store_close(&setup.store);
    settings_clear(&setup.settings);
    config_clear(&setup.node.arguments);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        log_error("cannot write to the standard output: %s", strerror(errno));
        status = EXIT_FAILURE;
    }
    log_queue_flush();
    return status;
}
