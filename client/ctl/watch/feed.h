/* The daemon's events, fetched piece by piece, and over its restarts. */
#pragma once

#include <stdio.h>

#include "client/ctl/watch/filter.h"
#include "common/clock.h"

enum { FEED_KINDS_MAX = 16 };

/* Set the first four, and zero the rest. */
struct feed {
    const char *socket;
    struct filter filter;
    const char *kinds; /* a comma list, or NULL for all */
    uint64_t max_age_ms;

    uint64_t instance, log, last;
    uint64_t totals[FEED_KINDS_MAX]; /* as of `last` */
};

/* What has happened since the last batch, and passes the filters. */
struct batch {
    Wire__Message *answer; /* for wire_message_free() */
    const Wire__Events *events;
    uint64_t unix_ms; /* that the events' ages count back from */
    bool has_restarted;
    uint64_t dropped[FEED_KINDS_MAX]; /* for each of events->kinds; of all users and memories */
    uint64_t hidden;
};

/* Both return an exit_status. */
int feed_check_kinds(const char *kinds, struct error *error);
int feed_next(struct feed *feed, struct batch *batch, struct error *error);

struct time_text {
    char text[40];
};
/* Local time, with the day unless it is today. */
struct time_text time_format(uint64_t unix_ms);

/* One line, without its end, and without the detail. */
void event_print(FILE *out, const Wire__Event *event, uint64_t unix_ms);
/* The detail, cleaned. */
struct error event_detail(const Wire__Event *event);
