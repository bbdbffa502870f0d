#include "client/ctl/output_file.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ctl/status.h"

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

/* Writes beside the file and renames, so that a failure leaves the file as it was. */
static int replace_file(const char *path, mode_t mode, output_writer *write, void *context,
                        struct error *error) {
    char *temporary;
    if (asprintf(&temporary, "%.*s.gpucachectl-XXXXXX", folder_length(path), path) < 0)
        return output_file_failed(path, ENOMEM, error);
    const int descriptor = mkostemp(temporary, O_CLOEXEC);
    int status = descriptor < 0 ? output_file_failed(path, errno, error)
                                : write(context, descriptor, path, error);
    if (status == STATUS_OK &&
        (fchmod(descriptor, mode) < 0 || fsync(descriptor) < 0 || rename(temporary, path) < 0))
        status = output_file_failed(path, errno, error);
    if (descriptor >= 0) {
        close(descriptor);
        if (status != STATUS_OK)
            unlink(temporary);
    }
    free(temporary);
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
