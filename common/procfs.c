#include "common/procfs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/bytes.h"
#include "common/descriptor.h"

char *procfs_choose(const char *path, const char *(*choose)(const char *line, const void *context),
                    const void *context) {
    errno = 0;
    FILE *stream = fopen(path, "re");
    char *line = NULL;
    const char *rest = NULL;
    for (size_t size = 0; stream && !rest && getline(&line, &size, stream) > 0;)
        rest = choose(line, context);
    const int cause = errno;
    if (stream)
        fclose(stream);
    if (!rest) {
        free(line);
        errno = cause;
        return NULL;
    }
    memmove(line, rest, strlen(rest) + 1);
    line[strcspn(line, "\n")] = '\0';
    return line;
}

const char *procfs_after(const char *line, const void *prefix) {
    return strncmp(line, prefix, strlen(prefix)) == 0 ? line + strlen(prefix) : NULL;
}

char *procfs_find(const char *path, const char *prefix) {
    return procfs_choose(path, procfs_after, prefix);
}

/* Version 1's memory controller comes first where it is mounted; otherwise the unified tree. */
static const char *choose_cgroup(const char *line, const void *unused) {
    (void)unused;
    const char *controllers = line + strspn(line, "0123456789"), *path = procfs_after(line, "0::");
    return path ? path : procfs_after(controllers, ":memory:");
}

char *procfs_cgroup(const char *path) {
    return procfs_choose(path, choose_cgroup, NULL);
}

int procfs_shortage(void) {
    return errno == ENOMEM || errno == EMFILE || errno == ENFILE ? -ENOMEM : 0;
}

uint64_t procfs_shared_free(uint64_t total_bytes, uint64_t drivers_figure) {
    const unsigned filled = descriptors_fill_standard();
    char *kib = procfs_find("/proc/meminfo", "MemAvailable:");
    descriptors_clear_standard(filled);
    const uint64_t bytes =
        kib ? min_u64(strtoull(kib, NULL, 10) << 10, total_bytes) : drivers_figure;
    free(kib);
    return bytes;
}
