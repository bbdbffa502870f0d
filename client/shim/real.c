/* Finding the driver that the program would load if the shim had not taken its name. */
#include "client/shim/real.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/shim.h"

static bool is_in_first_namespace(void) {
    Dl_info info;
    void *self = NULL;
    Lmid_t namespace = LM_ID_BASE;
    if (dladdr1("", &info, &self, RTLD_DL_LINKMAP))
        dlinfo(self, RTLD_DI_LMID, &namespace);
    return namespace == LM_ID_BASE;
}

/* Global, for the names that the shim lacks; glibc crashes on that in any other namespace. */
static void *open_real(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NODELETE);
    if (!library || !dlsym(library, "cuGetProcAddress_v2") || dlsym(library, SHIM_DRIVER_SYMBOL))
        return NULL;
    return is_in_first_namespace() ? dlopen(path, RTLD_LAZY | RTLD_GLOBAL) : library;
}

static bool is_in(char path[PATH_MAX], const char *folder, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX && access(path, R_OK) == 0;
}

static const char *without_usr(const char *path) {
    return strncmp(path, "/usr/", strlen("/usr/")) == 0 ? path + strlen("/usr") : path;
}

/* The loader lists these with the rest, but looks there only after its cache. */
static bool is_system_folder(const char *folder) {
    void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
    char home[PATH_MAX];
    return strcmp(without_usr(folder), "/lib") == 0 ||
           (libc && dlinfo(libc, RTLD_DI_ORIGIN, home) == 0 &&
            strcmp(without_usr(folder), without_usr(home)) == 0);
}

/* The program's RPATH and LD_LIBRARY_PATH, to which a script within the job may have added a folder
 * with a newer driver. */
static void *open_on_search_path(bool with_system) {
    void *program = dlopen(NULL, RTLD_LAZY), *library = NULL;
    Dl_serinfo sizes, *list = NULL;
    if (!program || dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) < 0 ||
        !(list = malloc(sizes.dls_size > sizeof sizes ? sizes.dls_size : sizeof sizes)))
        return NULL;
    *list = sizes;
    const unsigned count = dlinfo(program, RTLD_DI_SERINFO, list) == 0 ? list->dls_cnt : 0;
    for (const Dl_serpath *place = list->dls_serpath; !library && place < list->dls_serpath + count;
         place++) {
        char path[PATH_MAX];
        if (!is_in(path, place->dls_name, SHIM_DRIVER_ALIAS) &&
            is_in(path, place->dls_name, SHIM_SONAME) &&
            (with_system || !is_system_folder(place->dls_name)))
            library = open_real(path);
    }
    free(list);
    return library;
}

/* In a namespace of its own the name is not taken, so the loader searches as it always does. */
static void *open_from_system(void) {
    void *apart = dlmopen(LM_ID_NEWLM, SHIM_SONAME, RTLD_LAZY);
    struct link_map *map;
    char path[PATH_MAX] = "";
    if (apart && dlinfo(apart, RTLD_DI_LINKMAP, (void *)&map) == 0)
        snprintf(path, sizeof path, "%s", map->l_name);
    if (apart)
        dlclose(apart);
    return path[0] ? open_real(path) : NULL;
}

/* Outside gpucachectl run, the alias is an empty library. */
static void *find_driver(void) {
    void *library = open_on_search_path(false);
    if (!library)
        library = open_real(SHIM_DRIVER_ALIAS);
    if (!library && is_in_first_namespace()) /* or a forwarder on the path would never end */
        library = open_from_system();
    if (!library) /* that has found a forwarder, whose alias leads nowhere here */
        library = open_on_search_path(true);
    dlerror();
    return library;
}

void *gpucache_real_library(void) {
    static void *_Atomic driver;
    if (!driver)
        driver = find_driver();
    return driver;
}
