#include "common/near.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void folder_of(char folder[PATH_MAX], const void *address) {
    Dl_info info = {.dli_fname = "/proc/self/exe"};
    const bool is_known = (!address || dladdr(address, &info)) && realpath(info.dli_fname, folder);
    char *slash = is_known ? strrchr(folder, '/') : NULL;
    if (slash)
        slash[slash == folder] = '\0'; /* the root keeps its slash */
    else
        folder[0] = '\0';
}

bool find_near(char path[PATH_MAX], const char *folder, const char *const *places, size_t count,
               int mode) {
    struct stat status;
    for (size_t i = 0; folder[0] == '/' && i < count; i++)
        if (snprintf(path, PATH_MAX, "%s/%s", folder, places[i]) < PATH_MAX &&
            stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, mode) == 0)
            return true;
    return false;
}
