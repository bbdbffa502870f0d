/* The named descriptors that a daemon starts with: from systemd, or from its own last image. */
#pragma once

#include <stdio.h>

/* Gives each to `take`, which owns it. It must come before any descriptor is opened. */
void handover_receive(void (*take)(void *context, const char *name, int descriptor), void *context);

/* What is being left for the next image. */
struct handover {
    FILE *stream;
    char *list;
    size_t size;
};

void handover_begin(struct handover *handover);
/* Makes the descriptor survive exec(). The name has no space and no '='. */
void handover_add(struct handover *handover, const char *name, int descriptor);
/* Returns 0 or -ENOMEM. */
int handover_end(struct handover *handover);
