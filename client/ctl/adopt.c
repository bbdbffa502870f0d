#include "client/ctl/adopt.h"

#include <dlfcn.h>
#include <gpucache.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/linkage.h"
#include "client/ctl/python_path.h"
#include "common/log.h"

#define PRELOAD_NAME "libgpucache-preload.so"
#define SITE_NAME "sitecustomize.py"

/* Finds a file by its place in the folder of the library that this program uses, when installed or
 * in a build. */
static int find_near_library(char path[PATH_MAX], const char *installed, const char *built,
                             struct error *error) {
    const char *const places[] = {installed, built};
    char library[PATH_MAX];
    Dl_info info;
    const char *folder = dladdr(gpucache_version(), &info) && realpath(info.dli_fname, library)
                             ? dirname(library)
                             : "";
    for (size_t i = 0; i < LENGTH(places); i++)
        if (snprintf(path, PATH_MAX, "%s/%s", folder, places[i]) < PATH_MAX &&
            access(path, R_OK) == 0)
            return STATUS_OK;
    return error_set(error, STATUS_FAILED, "%s is not in %s; install gpucache again", installed,
                     folder);
}

static int find_preload(char path[PATH_MAX], struct error *error) {
    if (CUDA_MAJOR == 0)
        return error_set(error, STATUS_FAILED,
                         "--preload needs a gpucache that was built with CUDA");
    return find_near_library(path, PRELOAD_NAME, "preload/" PRELOAD_NAME, error);
}

/* Last, because a sanitizer's runtime must be first. */
static int add_preload(const char *path, struct error *error) {
    if (strpbrk(path, ": "))
        return error_set(error, STATUS_FAILED,
                         "LD_PRELOAD cannot name %s; install gpucache in a folder with no space or "
                         "colon in its path",
                         path);
    const char *before = getenv("LD_PRELOAD");
    char *list;
    if (asprintf(&list, "%s%s%s", before ? before : "", before && *before ? ":" : "", path) < 0)
        return error_set(error, STATUS_FAILED, "no host memory for the command's environment");
    const int status = environment_set("LD_PRELOAD", list, error);
    free(list);
    return status;
}

static void warn_if_out_of_reach(const char *command) {
    const struct linkage linkage = linkage_of(command);
    if (linkage.is_static)
        log_warning(
            "%s links the CUDA runtime statically, so its memory cannot come from gpucache; "
            "link it with nvcc -cudart shared",
            command);
    else if (linkage.shared && linkage.shared != CUDA_MAJOR)
        log_warning("%s uses CUDA %u, and this gpucache is for CUDA %d, so its memory cannot come "
                    "from gpucache; use a gpucache that was built with CUDA %u",
                    command, linkage.shared, CUDA_MAJOR, linkage.shared);
}

/* The variable is enough for a Python that has the package. The folder reaches the others. */
static int adopt_torch(char *const *command, struct error *error) {
    char path[PATH_MAX];
    int status =
        find_near_library(path, "gpucache/site/" SITE_NAME, "python/site/" SITE_NAME, error);
    if (status != STATUS_OK || (status = python_path_prepend(dirname(path), error)) != STATUS_OK)
        return status;
    python_path_warn_if_dropped(command);
    return environment_set("GPUCACHE_TORCH", "1", error);
}

int adopt_command(const struct arguments *arguments, struct error *error) {
    int status = arguments->torch ? adopt_torch(arguments->operands, error) : STATUS_OK;
    char path[PATH_MAX];
    if (status == STATUS_OK && arguments->preload &&
        (status = find_preload(path, error)) == STATUS_OK &&
        (status = add_preload(path, error)) == STATUS_OK)
        warn_if_out_of_reach(arguments->operands[0]);
    return status;
}

static void ignore_buffer(const struct gpucache_buffer_info *info, void *context) {
    (void)info, (void)context;
}

/* Listing is the lightest call that needs a daemon. */
int adopt_start_daemon(const struct arguments *arguments, struct error *error) {
    const int status = library_use_socket(arguments->socket, error);
    if (status != STATUS_OK)
        return status;
    gpucache_set_default_options("daemon=spawn");
    if (gpucache_buffer_list(ignore_buffer, NULL) == 0)
        return STATUS_OK;
    const char *why = gpucache_last_error(), *cause = strstr(why, ", but ");
    return error_set(error, STATUS_NO_DAEMON, "a limit or a reservation needs a daemon%s%s",
                     cause ? "" : ": ", cause ? cause : why);
}
