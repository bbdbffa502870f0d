#include "client/ctl/watch/feed.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "client/ctl/control.h"
#include "client/ctl/terminal.h"
#include "common/accounts.h"
#include "common/bytes.h"

#define KINDS "refusal,wait,reclaim,stall,eviction,death,sleep"

/* ---- Fetching ---- */

static bool list_has(const char *list, const char *word, size_t length) {
    for (;; list++) {
        const size_t own_length = strcspn(list, ",");
        if (own_length == length && memcmp(list, word, length) == 0)
            return true;
        if (!*(list += own_length))
            return false;
    }
}

int feed_check_kinds(const char *kinds, struct error *error) {
    for (const char *word = kinds; word;) {
        const size_t length = strcspn(word, ",");
        if (!list_has(KINDS, word, length))
            return error_set(error, STATUS_USAGE, "--kind takes some of " KINDS ", not \"%s\"",
                             CLEAN(kinds));
        word = word[length] ? word + length + 1 : NULL;
    }
    return STATUS_OK;
}

static bool has_kind(const struct feed *feed, const char *kind) {
    return !feed->kinds || list_has(feed->kinds, kind, strlen(kind));
}

static void count_missed(struct feed *feed, struct batch *batch) {
    for (size_t i = 0; i < batch->events->n_kinds && i < FEED_KINDS_MAX; i++) {
        const Wire__EventKind *kind = batch->events->kinds[i];
        if (has_kind(feed, kind->kind)) {
            batch->dropped[i] = excess(kind->total, feed->totals[i] + kind->kept);
            batch->hidden += kind->hidden;
        }
        feed->totals[i] = kind->total;
    }
}

int feed_next(struct feed *feed, struct batch *batch, struct error *error) {
    Wire__GetEvents request = WIRE__GET_EVENTS__INIT;
    request.instance = feed->instance;
    request.log = feed->log;
    request.after = feed->last;
    *batch = (struct batch){0};
    const int status = control_ask(feed->socket, &WIRE_MESSAGE(GET_EVENTS, get_events, 1, &request),
                                   WIRE__MESSAGE__BODY_EVENTS, &batch->answer, error);
    if (status != STATUS_OK)
        return status;
    Wire__Events *events = batch->answer->events;
    batch->events = events;
    batch->unix_ms = unix_time_ms();
    batch->has_restarted = feed->instance && feed->instance != events->instance;
    if (batch->has_restarted && !(feed->log && feed->log == events->log))
        memset(feed->totals, 0, sizeof feed->totals);
    feed->instance = events->instance;
    feed->log = events->log;
    feed->last = events->last;
    count_missed(feed, batch);
    KEEP_ROWS(Wire__Event, events->events, events->n_events,
              FILTER_PASSES(&feed->filter, row) && has_kind(feed, row->kind) &&
                  row->age_ms <= feed->max_age_ms);
    return STATUS_OK;
}

/* ---- Printing ---- */

struct time_text time_format(uint64_t unix_ms) {
    struct tm then = {0}, now = {0};
    localtime_r(&(time_t){(time_t)(unix_ms / 1000)}, &then);
    localtime_r(&(time_t){time(NULL)}, &now);
    struct time_text out;
    if (then.tm_year == now.tm_year && then.tm_yday == now.tm_yday)
        strftime(out.text, sizeof out.text, "%T", &then);
    else
        strftime(out.text, sizeof out.text, "%F %T", &then);
    return out;
}

void event_print(FILE *out, const Wire__Event *event, uint64_t unix_ms) {
    const bool is_trouble = strcmp(event->kind, "refusal") == 0 ||
                            strcmp(event->kind, "stall") == 0 ||
                            strcmp(event->reason, "abrupt") == 0;
    fprintf(out, "%s %s%-8s %-11s%s %-7s %10s  %s", time_format(unix_ms).text,
            style(out, is_trouble ? STYLE_WARNING : STYLE_PLAIN), CLEAN(event->kind),
            CLEAN(event->reason), style(out, STYLE_PLAIN),
            *event->memory ? CLEAN(event->memory) : "-", *event->memory ? BYTES(event->size) : "-",
            user_name(event->uid).text);
    if (event->pid)
        fprintf(out, ", pid %u", event->pid);
    if (*event->name)
        fprintf(out, " (%s)", CLEAN(event->name));
    if (event->duration_ms >= 1000)
        fprintf(out, ", after %s", duration_format(event->duration_ms).text);
}

struct error event_detail(const Wire__Event *event) {
    struct error detail;
    text_clean(detail.text, sizeof detail.text, event->detail);
    return detail;
}
