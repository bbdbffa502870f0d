/* Reading the kernel's text files. */
#pragma once

#include <stdint.h>

/* The rest of the file's first line that `choose` accepts, for free(); or NULL, with errno at 0
 * unless a call has failed. `choose` returns where that rest begins, or NULL. */
char *procfs_choose(const char *path, const char *(*choose)(const char *line, const void *context),
                    const void *context);
/* The same for the first line that begins with `prefix`. */
char *procfs_find(const char *path, const char *prefix);
/* The same for the cgroup that limits go by, in a file such as /proc/self/cgroup. */
char *procfs_cgroup(const char *path);
/* What follows `prefix`, or NULL if the line does not begin with it. */
const char *procfs_after(const char *line, const void *prefix);

/* -ENOMEM if errno says that memory or descriptors ran out, so that a missing line proves nothing;
 * otherwise 0. */
int procfs_shortage(void);

/* What is free of a GPU that shares the host's memory. The driver's own figure, which stands if the
 * kernel gives none, counts the page cache as taken. */
uint64_t procfs_shared_free(uint64_t total_bytes, uint64_t drivers_figure);
