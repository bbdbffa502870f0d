#include "client/ctl/output_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ctl/status.h"
#include "common/macros.h"

int output_file_failed(const char *name, int cause, struct error *error) {
    return error_set(error, STATUS_FAILED, "%s: cannot write it: %s", name, strerror(cause));
}

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static mode_t mode_of_new_files(void) {
    const mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

/* The file that is being written, or "". */
static char partial[PATH_MAX + 32];

static void remove_partial_and_end(int number) {
    unlink(partial);
    raise(number);
}

/* Until the process ends; with nothing partial it only ends it, as the signal would. */
static void catch_fatal_signals(void) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    const struct sigaction action = {.sa_handler = remove_partial_and_end,
                                     .sa_flags = (int)SA_RESETHAND};
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        struct sigaction before;
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(numbers[i], &action, NULL);
    }
}

/* Where the file system allows, the file has no name until it is whole, so not even SIGKILL leaves
 * any of it. */
static int open_partial(const char *path, bool *has_name) {
    char folder[PATH_MAX];
    uint64_t number = (uint64_t)getpid();
    (void)!getrandom(&number, sizeof number, 0);
    snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    snprintf(partial, sizeof partial, "%s/.gpucachectl-%016" PRIx64, folder, number);
    catch_fatal_signals();
    const int descriptor = access("/proc/self/fd", X_OK) == 0
                               ? open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600)
                               : -1;
    *has_name = descriptor < 0;
    return *has_name ? open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : descriptor;
}

static int give_name(int descriptor) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return linkat(AT_FDCWD, link, AT_FDCWD, partial, AT_SYMLINK_FOLLOW);
}

/* Writes beside the file and renames, so that a failure leaves the file as it was. */
static int replace_file(const char *path, mode_t mode, output_writer *write, void *context,
                        struct error *error) {
    bool has_name;
    const int descriptor = open_partial(path, &has_name);
    int status = descriptor < 0 ? output_file_failed(path, errno, error)
                                : write(context, descriptor, path, error);
    if (status == STATUS_OK &&
        (fchmod(descriptor, mode) < 0 || fsync(descriptor) < 0 ||
         (!has_name && give_name(descriptor) < 0) || rename(partial, path) < 0))
        status = output_file_failed(path, errno, error);
    if (descriptor >= 0) {
        close(descriptor);
        if (status != STATUS_OK)
            unlink(partial);
    }
    partial[0] = '\0';
    return status;
}

int output_file_write(const char *path, output_writer *write, void *context, struct error *error) {
    if (!path || strcmp(path, "-") == 0)
        return write(context, STDOUT_FILENO, "standard output", error);
    struct stat file;
    if (stat(path, &file) < 0)
        return replace_file(path, mode_of_new_files(), write, context, error);
    char linked[PATH_MAX];
    if (S_ISREG(file.st_mode))
        return access(path, W_OK) == 0 && realpath(path, linked)
                   ? replace_file(linked, file.st_mode & ACCESSPERMS, write, context, error)
                   : output_file_failed(path, errno, error);
    const int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0)
        return output_file_failed(path, errno, error);
    const int status = write(context, descriptor, path, error);
    close(descriptor);
    return status;
}

int output_file_check(const char *path, struct error *error) {
    struct stat file;
    const bool exists = stat(path, &file) == 0;
    if (exists && S_ISDIR(file.st_mode))
        return output_file_failed(path, EISDIR, error);
    char *copy = strdup(path);
    const int cause = !copy || access(exists ? copy : dirname(copy), W_OK) < 0 ? errno : 0;
    free(copy);
    return cause ? output_file_failed(path, cause, error) : STATUS_OK;
}
