#include "client/shim/near.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *open_near(const char *const *places, size_t count, int flags) {
    char self[PATH_MAX], path[PATH_MAX];
    Dl_info info;
    if (!dladdr("", &info) || !realpath(info.dli_fname, self))
        return NULL;
    const char *folder = dirname(self);
    for (size_t i = 0; i < count; i++)
        if (snprintf(path, sizeof path, "%s/%s", folder, places[i]) < PATH_MAX &&
            access(path, R_OK) == 0)
            return dlopen(path, flags);
    return NULL;
}
