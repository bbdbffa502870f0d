#include "client/ctl/run/shim_links.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/map.h"
#include "common/shim.h"

enum { YOUNG_S = 5 * 365 * 24 * 3600 };

struct targets {
    const char *home;
    char shim[PATH_MAX], driver[PATH_MAX], forwarder[PATH_MAX], nvml[PATH_MAX]; /* or "" */
};

/* As the loader finds it, so compat folders and containers count; also within another job. The
 * path's last link is kept, which an upgrade of the driver moves. */
static void find_real(const char *name, char path[PATH_MAX]) {
    void *library = dlopen(name, RTLD_LAZY);
    void *symbol = library ? dlsym(library, SHIM_DRIVER_SYMBOL) : NULL, *(*real_library)(void);
    memcpy((void *)&real_library, (const void *)&symbol, sizeof real_library);
    if (symbol)
        library = real_library();
    struct link_map *map;
    char folder[PATH_MAX];
    path[0] = '\0';
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) < 0 ||
        dlinfo(library, RTLD_DI_ORIGIN, folder) < 0)
        return;
    const char *file = basename(map->l_name);
    const ssize_t length = strcmp(file, name) == 0 ? -1 : readlink(map->l_name, path, PATH_MAX - 1);
    if (length > 0 && path[0] == '/') /* an alias */
        path[length] = '\0';
    else if (snprintf(path, PATH_MAX, "%s/%s", folder, file) >= PATH_MAX)
        path[0] = '\0';
}

static uint64_t hash_of(const struct targets *targets) {
    const char *const texts[] = {targets->shim, targets->driver, targets->nvml};
    uint64_t hash = 0;
    for (size_t i = 0; i < LENGTH(texts); i++)
        for (const char *c = texts[i]; *c; c++)
            hash = map_hash((hash ^ (hash >> 32)) + (unsigned char)*c);
    return hash;
}

/* Cleaners of temporary files go by age. */
static void keep_young(int folder, const char *name) {
    const struct timespec later = {.tv_sec = time(NULL) + YOUNG_S};
    utimensat(folder, name, (struct timespec[]){later, later}, AT_SYMLINK_NOFOLLOW);
}

static bool make_link(int folder, const char *name, const char *target) {
    char found[PATH_MAX];
    if (symlinkat(target, folder, name) < 0 && errno != EEXIST)
        return false;
    const ssize_t length = readlinkat(folder, name, found, sizeof found);
    keep_young(folder, name);
    return length == (ssize_t)strlen(target) && memcmp(found, target, strlen(target)) == 0;
}

/* Each alias comes before what needs it. */
static bool make_links(int folder, const struct targets *targets) {
    return make_link(folder, SHIM_HOME_LINK, targets->home) &&
           make_link(folder, SHIM_DRIVER_ALIAS, targets->driver) &&
           make_link(folder, SHIM_PRELOAD_NAME, targets->shim) &&
           make_link(folder, "libcuda.so.1", targets->shim) &&
           make_link(folder, "libcuda.so", targets->shim) &&
           (!targets->nvml[0] || (make_link(folder, SHIM_NVML_ALIAS, targets->nvml) &&
                                  make_link(folder, "libnvidia-ml.so.1", targets->forwarder) &&
                                  make_link(folder, "libnvidia-ml.so", targets->forwarder)));
}

/* Whoever could write there could run code in the job. All may read, as a job may change its user.
 */
static bool fill_folder(const char *path, const struct targets *targets) {
    mkdir(path, 0700);
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return false;
    struct stat status;
    const bool is_filled = fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
                           !(status.st_mode & (S_IWGRP | S_IWOTH)) && make_links(folder, targets);
    if (is_filled) {
        fchmod(folder, 0755);
        keep_young(folder, ".");
    }
    close(folder);
    return is_filled;
}

static bool make_in(const char *place, char folder[PATH_MAX], const struct targets *targets) {
    return place && place[0] == '/' && !strpbrk(place, ":; $") &&
           snprintf(folder, PATH_MAX, "%s/gpucache-shim-%u-%016" PRIx64, place, geteuid(),
                    hash_of(targets)) < PATH_MAX &&
           fill_folder(folder, targets);
}

static bool is_own_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & S_IWOTH);
}

/* Below the user's home, unless that is itself among temporary files. */
static bool find_state_folder(char path[PATH_MAX]) {
    static const char *const parts[] = {"/.local", "/state", "/gpucache"};
    const char *state = getenv("XDG_STATE_HOME"), *top = state && *state ? state : getenv("HOME");
    if (!top || !realpath(top, path) || strlen(path) > PATH_MAX / 2 || !is_own_folder(path) ||
        strstr(path, "/tmp/"))
        return false;
    for (size_t i = top == state ? LENGTH(parts) - 1 : 0; i < LENGTH(parts); i++) {
        snprintf(path + strlen(path), PATH_MAX / 8, "%s", parts[i]);
        mkdir(path, 0700);
        if (!is_own_folder(path))
            return false;
    }
    return true;
}

int shim_links_make(char folder[PATH_MAX], bool *is_lasting, const char *home,
                    struct error *error) {
    struct targets targets = {.home = home};
    find_real("libcuda.so.1", targets.driver);
    if (!targets.driver[0])
        return error_set(error, -ENODEV, "there is no NVIDIA driver");
    find_real("libnvidia-ml.so.1", targets.nvml);
    snprintf(targets.shim, PATH_MAX, "%s/" SHIM_FILE, home);
    snprintf(targets.forwarder, PATH_MAX, "%s/" SHIM_NVML_FILE, home);

    char state[PATH_MAX];
    *is_lasting = true;
    if ((geteuid() == 0 && make_in("/run", folder, &targets)) ||
        (find_state_folder(state) && make_in(state, folder, &targets)))
        return 0;
    *is_lasting = false;
    /* TMPDIR is not first, as it may be removed with the task that set it. */
    const char *const places[] = {"/tmp", getenv("TMPDIR"), getenv("XDG_RUNTIME_DIR"), "/dev/shm"};
    for (size_t i = 0; i < LENGTH(places); i++)
        if (make_in(places[i], folder, &targets))
            return 0;
    return error_set(
        error, -EACCES,
        "no folder for the shim's links can be made in your home, /tmp, TMPDIR, XDG_RUNTIME_DIR "
        "or /dev/shm; set TMPDIR to a folder that you may write");
}
