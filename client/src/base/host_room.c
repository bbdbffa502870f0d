#include "client/src/base/host_room.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/bytes.h"
#include "common/descriptor.h"
#include "common/macros.h"
#include "common/procfs.h"

struct hierarchy {
    const char *controller; /* as in /proc/self/cgroup */
    const char *mount, *limits[2], *usage, *droppable;
};

static const struct hierarchy hierarchies[] = {
    {"::", "/sys/fs/cgroup", {"memory.max", "memory.high"}, "memory.current", "inactive_file "},
    {":memory:",
     "/sys/fs/cgroup/memory",
     {"memory.limit_in_bytes"},
     "memory.usage_in_bytes",
     "total_inactive_file "},
};

static uint64_t read_number(const char *folder, const char *file, const char *prefix,
                            uint64_t otherwise) {
    char path[2 * PATH_MAX], *end = NULL;
    snprintf(path, sizeof path, "%s/%s", folder, file);
    char *text = procfs_find(path, prefix);
    const uint64_t number = text ? strtoull(text, &end, 10) : 0;
    const bool is_number = end != text;
    free(text);
    return is_number ? number : otherwise;
}

static uint64_t room_in(const char *folder, const struct hierarchy *hierarchy) {
    uint64_t limit = UINT64_MAX;
    for (size_t i = 0; i < LENGTH(hierarchy->limits) && hierarchy->limits[i]; i++)
        limit = min_u64(limit, read_number(folder, hierarchy->limits[i], "", UINT64_MAX));
    if (limit == UINT64_MAX)
        return limit;
    return excess(limit, excess(read_number(folder, hierarchy->usage, "", 0),
                                read_number(folder, "memory.stat", hierarchy->droppable, 0)));
}

static const char *after_controller(const char *line, const void *controller) {
    return procfs_after(line + strcspn(line, ":"), controller);
}

/* A container may see only its own cgroup, at the top, so a missing folder is passed over. */
static uint64_t room_under(const char *root, const struct hierarchy *hierarchy) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
    char *own = procfs_choose(folder, after_controller, hierarchy->controller);
    uint64_t room = UINT64_MAX;
    for (char *end = own; end;) {
        snprintf(folder, sizeof folder, "%s%s%s", root, hierarchy->mount, own);
        room = min_u64(room, room_in(folder, hierarchy));
        if ((end = strrchr(own, '/')))
            *end = '\0';
    }
    free(own);
    return room;
}

uint64_t host_room(const char *root) {
    const unsigned filled = descriptors_fill_standard();
    uint64_t room = read_number(root, "proc/meminfo", "MemAvailable:", BYTES_MAX / KIB) * KIB;
    for (size_t i = 0; i < LENGTH(hierarchies); i++)
        room = min_u64(room, room_under(root, &hierarchies[i]));
    descriptors_clear_standard(filled);
    return room;
}
