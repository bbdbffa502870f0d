#include "client/ctl/run/adopt.h"

#include <gpucache.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/run/python_path.h"
#include "client/ctl/run/shim_links.h"
#include "common/log.h"
#include "common/near.h"
#include "common/shim.h"

#define SITE_NAME "sitecustomize.py"

/* Finds a file by its place in the folder of the library that this program uses, when installed or
 * in a build. */
static int find_near_library(char path[PATH_MAX], const char *installed, const char *built,
                             struct error *error) {
    const char *const places[] = {installed, built};
    char folder[PATH_MAX];
    folder_of(folder, gpucache_version());
    if (find_near(path, folder, places, LENGTH(places), R_OK))
        return STATUS_OK;
    return error_set(error, STATUS_FAILED, "%s is not in %s; install gpucache again", installed,
                     folder);
}

static bool list_has(const char *list, const char *item) {
    const size_t length = strlen(item);
    for (const char *at = list; (at = strstr(at, item)); at++)
        if ((at == list || at[-1] == ':') && (!at[length] || at[length] == ':'))
            return true;
    return false;
}

/* To a variable that is a list with colons, unless it is there. */
static int add_to_list(const char *variable, const char *item, bool is_first, struct error *error) {
    const char *before = getenv(variable);
    char *list;
    if (!before || !*before)
        return environment_set(variable, item, error);
    if (list_has(before, item))
        return STATUS_OK;
    if (asprintf(&list, "%s:%s", is_first ? item : before, is_first ? before : item) < 0)
        return error_set(error, STATUS_FAILED, "no host memory for the command's environment");
    const int status = environment_set(variable, list, error);
    free(list);
    return status;
}

/* Either variable is enough, as launchers overwrite one or the other. AddressSanitizer would end a
 * program in which it is not loaded first, lest a library take over malloc(); the shim does not. */
static int use_shim(const char *shim, const char *links, struct error *error) {
    return add_to_list("LD_PRELOAD", shim, false, error) ||
                   (links && add_to_list("LD_LIBRARY_PATH", links, true, error)) ||
                   add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0", true, error)
               ? STATUS_FAILED
               : STATUS_OK;
}

static int adopt_driver(const struct arguments *arguments, struct error *error) {
    const char *wanted = arguments->swap ? "swap" : arguments->preload ? "cache" : NULL;
    const char *mode = getenv(SHIM_VARIABLE);
    if (!HAVE_SHIM && wanted)
        return error_set(error, STATUS_FAILED,
                         "--%s needs a gpucache that was built with CUDA, for x86-64 or ARM",
                         arguments->swap ? "swap" : "preload");
    if (!HAVE_SHIM || (!wanted && mode && strcmp(mode, "off") == 0))
        return STATUS_OK;
    char path[PATH_MAX], folder[PATH_MAX];
    int status = find_near_library(path, "gpucache/" SHIM_FILE, "shim/" SHIM_FILE, error);
    if (status != STATUS_OK)
        return status;
    const char *home = dirname(path);
    struct error why;
    bool is_lasting = false;
    const int r = shim_links_make(folder, &is_lasting, home, &why);
    if (r == -ENODEV)
        return STATUS_OK;
    if (r < 0)
        log_warning(
            "NVML will not show the job's limit, and CUDA's newest calls may be missing: %s",
            why.text);
    /* A link also finds the driver's alias without LD_LIBRARY_PATH, but must not vanish. */
    char shim[PATH_MAX + sizeof SHIM_PRELOAD_NAME];
    snprintf(shim, sizeof shim, "%s/%s", is_lasting ? folder : home,
             is_lasting ? SHIM_PRELOAD_NAME : SHIM_FILE);
    if ((status = use_shim(shim, r == 0 ? folder : NULL, error)) != STATUS_OK)
        return status;
    return environment_set(SHIM_VARIABLE, wanted ? wanted : mode ? mode : "count", error);
}

/* A Python that has the package starts its hook by itself. This folder reaches the others. */
static int add_site_folder(struct error *error) {
    char path[PATH_MAX];
    const int status =
        find_near_library(path, "gpucache/site/" SITE_NAME, "python/site/" SITE_NAME, error);
    return status == STATUS_OK ? python_path_prepend(dirname(path), error) : status;
}

static int adopt_torch(char *const *command, struct error *error) {
    const int status = add_site_folder(error);
    if (status != STATUS_OK)
        return status;
    python_path_warn_if_dropped(command);
    return environment_set("GPUCACHE_TORCH", "1", error);
}

static bool is_off(const char *variable, bool if_unset) {
    const char *value = getenv(variable);
    return value ? strcmp(value, "off") == 0 : if_unset;
}

int adopt_command(const struct arguments *arguments, struct error *error) {
    int status = arguments->torch ? adopt_torch(arguments->operands, error) : STATUS_OK;
    if (status == STATUS_OK)
        status = adopt_driver(arguments, error);
    /* The command runs just as well if its frameworks keep their caches. */
    if (!arguments->torch && !is_off(SHIM_VARIABLE, true) && !is_off("GPUCACHE_FRAMEWORKS", false))
        add_site_folder(&(struct error){0});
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
