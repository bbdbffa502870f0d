/* gpucachectl top */
#include <stdlib.h>
#include <string.h>

#include "client/ctl/watch/frame.h"
#include "client/ctl/watch/screen.h"
#include "common/bytes.h"
#include "common/clock.h"

enum { INTERVAL_MS = 1000, INTERVAL_MS_MIN = 100, PLAIN_COLUMNS = 100, PLAIN_EVENTS = 10 };

static void forget_event(struct scene *scene, size_t index) {
    protobuf_c_message_free_unpacked(&scene->events[index].event->base, NULL);
    memmove(&scene->events[index], &scene->events[index + 1],
            (--scene->event_count - index) * sizeof *scene->events);
}

static bool is_alike(const Wire__Event *a, const Wire__Event *b) {
    return a->pid == b->pid && a->uid == b->uid && strcmp(a->kind, b->kind) == 0 &&
           strcmp(a->reason, b->reason) == 0 && strcmp(a->memory, b->memory) == 0;
}

/* It takes the place of one like it, so that reclaims do not scroll a refusal away. */
static void add_event(struct scene *scene, Wire__Event *event, uint64_t unix_ms) {
    struct recent_event recent = {event, unix_ms, 0};
    for (size_t i = 0; i < scene->event_count && !recent.repeats; i++) {
        if (is_alike(scene->events[i].event, event)) {
            recent.repeats = scene->events[i].repeats + 1;
            forget_event(scene, i);
        }
    }
    if (scene->event_count == SCENE_EVENTS_MAX)
        forget_event(scene, SCENE_EVENTS_MAX - 1);
    memmove(scene->events + 1, scene->events, scene->event_count++ * sizeof *scene->events);
    scene->events[0] = recent;
}

static int refresh(struct scene *scene, struct feed *feed) {
    wire_message_free(scene->stats);
    scene->stats = NULL;
    const int status =
        filter_get_stats(&feed->filter, feed->socket, &scene->stats, &scene->trouble);
    struct batch batch;
    struct error ignored; /* the next refresh gets them, or says why not */
    if (status != STATUS_OK || feed_next(feed, &batch, &ignored) != STATUS_OK)
        return status;
    Wire__Events *events = batch.answer->events;
    for (size_t i = 0; i < events->n_events; i++)
        add_event(scene, events->events[i], batch.unix_ms - events->events[i]->age_ms);
    events->n_events = 0; /* they are ours now */
    wire_message_free(batch.answer);
    return STATUS_OK;
}

static void press(void *view, int key) {
    view_press(view, key);
}

static void draw(struct scene *scene) {
    char *lines = NULL;
    size_t size;
    FILE *out = open_memstream(&lines, &size);
    if (!out)
        return;
    frame_print(out, scene, terminal_extent(stdout));
    if (fclose(out) == 0)
        screen_show(lines);
    free(lines);
}

static int keep_showing(struct scene *scene, struct feed *feed, uint64_t interval_ms,
                        struct error *error) {
    struct screen screen;
    if (screen_open(&screen, error) != STATUS_OK)
        return STATUS_FAILED;
    scene->has_keys = screen.has_keys;
    uint64_t deadline_ms = time_after(clock_ms(), interval_ms);
    for (enum screen_news news = SCREEN_NEEDS_DRAWING; news != SCREEN_QUIT && !ferror(stdout);
         news = screen_wait(&screen, deadline_ms, press, &scene->view)) {
        if (news == SCREEN_TIME_IS_UP || clock_ms() >= deadline_ms) {
            refresh(scene, feed);
            deadline_ms = time_after(clock_ms(), interval_ms);
        }
        draw(scene);
    }
    screen_close(&screen);
    return STATUS_OK;
}

static void print_once(struct scene *scene) {
    while (scene->event_count > PLAIN_EVENTS)
        forget_event(scene, scene->event_count - 1);
    frame_print(stdout, scene, (struct extent){UINT_MAX, PLAIN_COLUMNS});
}

int command_top(const struct arguments *arguments, struct error *error) {
    struct feed feed = {.socket = arguments->socket, .max_age_ms = TIME_NEVER};
    uint64_t interval_ms = INTERVAL_MS;
    if (filter_read(&feed.filter, arguments, error) ||
        time_parse("interval", arguments->interval, &interval_ms, error))
        return STATUS_USAGE;
    if (interval_ms < INTERVAL_MS_MIN)
        return error_set(error, STATUS_USAGE, "--interval must be at least %dms", INTERVAL_MS_MIN);

    struct scene scene = {0};
    int status = refresh(&scene, &feed);
    if (status != STATUS_OK)
        *error = scene.trouble;
    else if (is_terminal(stdout))
        status = keep_showing(&scene, &feed, interval_ms, error);
    else
        print_once(&scene);
    while (scene.event_count > 0)
        forget_event(&scene, scene.event_count - 1);
    wire_message_free(scene.stats);
    return status;
}
