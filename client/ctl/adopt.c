#include "client/ctl/adopt.h"

#include <dlfcn.h>
#include <gpucache.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/linkage.h"
#include "common/log.h"

#define PRELOAD_NAME "libgpucache-preload.so"

/* Beside the library that this program uses when installed, and below it in a build. */
static int find_preload(char path[PATH_MAX], struct error *error) {
    static const char *const near[] = {"", "preload/"};
    if (CUDA_MAJOR == 0)
        return error_set(error, STATUS_FAILED,
                         "--preload needs a gpucache that was built with CUDA");
    char library[PATH_MAX];
    Dl_info info;
    const char *folder = dladdr(gpucache_version(), &info) && realpath(info.dli_fname, library)
                             ? dirname(library)
                             : "";
    for (size_t i = 0; i < LENGTH(near); i++)
        if (snprintf(path, PATH_MAX, "%s/%s" PRELOAD_NAME, folder, near[i]) < PATH_MAX &&
            access(path, R_OK) == 0)
            return STATUS_OK;
    return error_set(error, STATUS_FAILED, PRELOAD_NAME " is not in %s; install gpucache again",
                     folder);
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

int adopt_command(const struct arguments *arguments, struct error *error) {
    int status = arguments->torch ? environment_set("GPUCACHE_TORCH", "1", error) : STATUS_OK;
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
