/* gpucache-exporter: serves the daemon's totals to Prometheus, so that the daemon needs no network.
 *
 * It has no way to serve anything about a user or a process: whoever reaches the port may read all.
 */
#include <microhttpd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/status.h"
#include "client/ctl/watch/exposition.h"
#include "client/exporter/address.h"
#include "client/exporter/usage.h"
#include "common/cli/parse.h"
#include "common/log.h"
#include "common/paths.h"

enum { CONNECTIONS_MAX = 256, CONNECTIONS_PER_HOST_MAX = 32, IDLE_SECONDS = 10 };

struct exporter {
    const char *socket;
    bool has_trouble; /* the last scrape found no daemon; only the server's thread uses it */
};

/* ---- Serving ---- */

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code, const char *text) {
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    if (code == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    const enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result scrape(struct exporter *exporter, struct MHD_Connection *connection) {
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return MHD_NO;
    struct error error;
    const bool has_trouble = exposition_print(out, exporter->socket, BY_NOTHING, &error);
    if (has_trouble && !exporter->has_trouble)
        log_warning("%s", error.text);
    else if (!has_trouble && exporter->has_trouble)
        log_info("the daemon answers again");
    exporter->has_trouble = has_trouble;
    const enum MHD_Result result =
        fclose(out) == 0 ? respond(connection, MHD_HTTP_OK, text) : MHD_NO;
    free(text);
    return result;
}

/* NOLINTBEGIN(readability-non-const-parameter): the library sets the type */
static enum MHD_Result on_request(void *exporter, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *upload, size_t *upload_size, void **state) {
    (void)version, (void)upload, (void)upload_size, (void)state;
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET.\n");
    if (strcmp(path, "/metrics") != 0)
        return respond(connection, MHD_HTTP_NOT_FOUND, "The metrics are at /metrics.\n");
    return scrape(exporter, connection);
}
/* NOLINTEND(readability-non-const-parameter) */

/* One thread answers, so however many scrape, the daemon has one question at a time. */
static int serve(const struct arguments *arguments, struct error *error) {
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    signal(SIGPIPE, SIG_IGN);

    int listener;
    const int status = address_listen(arguments->listen, &listener, error);
    if (status != STATUS_OK)
        return status;
    struct exporter exporter = {.socket = arguments->socket};
    struct MHD_Daemon *server = MHD_start_daemon(
        MHD_USE_AUTO_INTERNAL_THREAD, 0, NULL, NULL, on_request, &exporter,
        MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTIONS_MAX,
        MHD_OPTION_PER_IP_CONNECTION_LIMIT, (unsigned)CONNECTIONS_PER_HOST_MAX,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    if (!server)
        return error_set(error, STATUS_FAILED, "cannot start serving: %s", strerror(errno));
    log_info("listening on http://%s/metrics", address_of(listener).text);
    sigwait(&stops, &(int){0});
    MHD_stop_daemon(server);
    return STATUS_OK;
}

/* ---- The command line ---- */

static int run(struct cli_line *line, int argc, char **argv, struct error *error) {
    struct arguments arguments = {0};
    const int r = cli_parse(line, &exporter_usage, argc, argv, &arguments, error);
    if (r < 0)
        return r == -EINVAL ? STATUS_USAGE : STATUS_FAILED;
    if (!line->form)
        return output_flush(error);
    if (!arguments.listen)
        return error_set(error, STATUS_USAGE,
                         "say where to listen, as in --listen " EXAMPLE_ADDRESS);
    if (socket_paths_find(&(struct socket_paths){0}, arguments.socket, error) < 0)
        return STATUS_USAGE;
    return serve(&arguments, error);
}

int main(int argc, char **argv) {
    log_setup("gpucache-exporter", LOG_LEVEL_INFO);
    struct cli_line line;
    struct error error;
    const int status = run(&line, argc, argv, &error);
    if (status == STATUS_USAGE)
        cli_point_to_help(&line, &error);
    if (status != STATUS_OK)
        log_error("%s", error.text);
    cli_line_free(&line);
    return status;
}
