/* What the commands on named buffers share. Those that return an int give an exit_status. */
#pragma once

#include <gpucache.h>

#include "client/ctl/command.h"

/* How much of a GPU's buffer passes through host memory at a time. */
enum { STAGE_BYTES = 8 << 20 };

/* One buffer of the command line, in the library's terms. */
struct target {
    const char *name;
    char memory[48], options[64];
};

/* Without --memory it looks for the name in all memories, for up to `wait_ms`. */
int target_find(struct target *target, const struct arguments *arguments, const char *name,
                uint64_t wait_ms, struct error *error);

/* Makes the memory's GPU current, if it is one, so that no other gets a context. */
void memory_select(const char *memory);
/* `*stage` is STAGE_BYTES to free() for a buffer on a GPU, and otherwise NULL. */
int buffer_prepare_copy(gpucache_buffer *buffer, struct gpucache_buffer_info *info, char **stage,
                        struct error *error);
