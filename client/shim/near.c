#include "client/shim/near.h"

#include <dlfcn.h>
#include <unistd.h>

#include "common/near.h"

void *open_near(const char *const *places, size_t count, int flags) {
    char folder[PATH_MAX], path[PATH_MAX];
    folder_of(folder, "");
    return find_near(path, folder, places, count, R_OK) ? dlopen(path, flags) : NULL;
}
