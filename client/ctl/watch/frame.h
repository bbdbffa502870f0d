/* One picture of gpucachectl top. */
#pragma once

#include "client/ctl/terminal.h"
#include "client/ctl/watch/feed.h"
#include "client/ctl/watch/view.h"

enum { SCENE_EVENTS_MAX = 64 };

struct scene {
    Wire__Message *stats; /* NULL while there is no daemon */
    struct error trouble; /* why not */
    bool has_keys;
    struct view view;
    size_t event_count;
    struct recent_event {
        Wire__Event *event;
        uint64_t unix_ms;
        uint64_t repeats;       /* it stands for so many earlier ones like it too */
    } events[SCENE_EVENTS_MAX]; /* newest first */
};

/* Prints at most extent.rows lines, which may be too long, and tells the view what has fitted. */
void frame_print(FILE *out, struct scene *scene, struct extent extent);
