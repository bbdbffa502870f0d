/* gpucachectl events */
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#include "client/ctl/json_output.h"
#include "client/ctl/watch/feed.h"
#include "client/ctl/watch/rows.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

enum { FOLLOW_INTERVAL_MS = 200, DETAIL_INDENT = 9 };

static size_t kind_count(const struct batch *batch) {
    return min_u64(batch->events->n_kinds, FEED_KINDS_MAX);
}

static bool has_dropped(const struct batch *batch) {
    for (size_t i = 0; i < kind_count(batch); i++)
        if (batch->dropped[i])
            return true;
    return false;
}

static json_t *event_to_json(const Wire__Event *event, uint64_t unix_ms) {
    struct tm time = {0};
    char seconds[32], text[48];
    gmtime_r(&(time_t){(time_t)(unix_ms / 1000)}, &time);
    strftime(seconds, sizeof seconds, "%FT%T", &time);
    snprintf(text, sizeof text, "%s.%03uZ", seconds, (unsigned)(unix_ms % 1000));
    return json_with(json_from_message(&event->base), "time", json_string(text));
}

static json_t *batch_to_json(const struct batch *batch) {
    json_t *events = json_array(), *dropped = json_object();
    for (size_t i = 0; i < batch->events->n_events; i++) {
        const Wire__Event *event = batch->events->events[i];
        events = json_with_item(events, event_to_json(event, batch->unix_ms - event->age_ms));
    }
    rows_add_users(events);
    for (size_t i = 0; i < kind_count(batch); i++)
        dropped = json_with_count(dropped, CLEAN(batch->events->kinds[i]->kind), batch->dropped[i]);
    json_t *object = json_with(json_with(json_object(), "events", events), "dropped", dropped);
    return json_with(json_with_count(object, "hidden_events", batch->hidden), "restarted",
                     json_boolean(batch->has_restarted));
}

static void print_batch(const struct batch *batch) {
    if (batch->has_restarted)
        puts("The daemon has restarted.");
    const char *lead = "Dropped for want of room:";
    for (size_t i = 0; i < kind_count(batch); i++) {
        if (!batch->dropped[i])
            continue;
        printf("%s %" PRIu64 " %s%s", lead, batch->dropped[i], CLEAN(batch->events->kinds[i]->kind),
               batch->dropped[i] == 1 ? "" : "s");
        lead = ",";
    }
    if (has_dropped(batch))
        puts(".");
    for (size_t i = 0; i < batch->events->n_events; i++) {
        const Wire__Event *event = batch->events->events[i];
        event_print(stdout, event, batch->unix_ms - event->age_ms);
        print_aside(stdout, event_detail(event).text, DETAIL_INDENT);
    }
}

static int show_once(const struct batch *batch, bool is_json, struct error *error) {
    if (is_json)
        return json_print(batch_to_json(batch), error);
    print_batch(batch);
    if (batch->hidden)
        printf("Other users' events, which only an administrator sees: %" PRIu64 ".\n",
               batch->hidden);
    else if (batch->events->n_events == 0)
        puts("No events.");
    return STATUS_OK;
}

static int show_next(const struct batch *batch, bool is_json, struct error *error) {
    if (batch->events->n_events == 0 && !has_dropped(batch) && !batch->has_restarted)
        return STATUS_OK;
    int status = STATUS_OK;
    if (is_json)
        status = json_print_line(batch_to_json(batch), error);
    else
        print_batch(batch);
    return status == STATUS_OK ? output_flush(error) : status;
}

static int follow(struct feed *feed, bool is_json, struct error *error) {
    feed->max_age_ms = TIME_NEVER;
    for (bool is_lost = false;;) {
        /* With no news to write, only this tells that the reader has gone, as grep -m1 does. */
        if (poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, FOLLOW_INTERVAL_MS) > 0)
            return STATUS_OK;
        struct batch batch;
        int status = feed_next(feed, &batch, error);
        if (status == STATUS_NO_DAEMON && !is_lost)
            log_warning("waiting for the daemon: %s", error->text);
        is_lost = status == STATUS_NO_DAEMON;
        if (status == STATUS_OK)
            status = show_next(&batch, is_json, error);
        wire_message_free(batch.answer);
        if (status != STATUS_OK && !is_lost)
            return status;
    }
}

static int prepare(struct feed *feed, const struct arguments *arguments, struct error *error) {
    *feed = (struct feed){
        .socket = arguments->socket, .kinds = arguments->kind, .max_age_ms = TIME_NEVER};
    if (filter_read(&feed->filter, arguments, error) || feed_check_kinds(feed->kinds, error) ||
        time_parse("since", arguments->since, &feed->max_age_ms, error))
        return STATUS_USAGE;
    /* A misspelt memory must not look like one where nothing has happened. */
    Wire__Message *stats = NULL;
    const int status = arguments->memory
                           ? filter_get_stats(&feed->filter, feed->socket, &stats, error)
                           : STATUS_OK;
    wire_message_free(stats);
    return status;
}

int command_events(const struct arguments *arguments, struct error *error) {
    struct feed feed;
    struct batch batch = {0};
    int status = prepare(&feed, arguments, error);
    if (status == STATUS_OK)
        status = feed_next(&feed, &batch, error);
    if (status == STATUS_OK)
        status = (arguments->follow ? show_next : show_once)(&batch, arguments->json, error);
    wire_message_free(batch.answer);
    return status == STATUS_OK && arguments->follow ? follow(&feed, arguments->json, error)
                                                    : status;
}
