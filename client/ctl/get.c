/* gpucachectl get */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ctl/buffers.h"
#include "client/ctl/gpu.h"
#include "common/bytes.h"
#include "common/log.h"

static int cannot_write(const char *name, int cause, struct error *error) {
    return error_set(error, STATUS_FAILED, "%s: cannot write it: %s", name, strerror(cause));
}

static int copy_out(gpucache_buffer *buffer, int descriptor, const char *name,
                    struct error *error) {
    struct gpucache_buffer_info info;
    char *stage;
    int status = buffer_prepare_copy(buffer, &info, &stage, error);
    for (uint64_t done = 0; status == STATUS_OK && done < info.bytes; done += STAGE_BYTES) {
        const char *piece = (const char *)info.ptr + done;
        const size_t count = min_u64(info.bytes - done, STAGE_BYTES);
        int r;
        if (stage && gpu_copy(stage, piece, count, error) < 0)
            status = STATUS_FAILED;
        else if ((r = write_quietly(descriptor, stage ? stage : piece, count)) < 0)
            status = cannot_write(name, -r, error);
    }
    free(stage);
    return status;
}

static mode_t mode_of_new_files(void) {
    const mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

/* Writes beside the file and renames, so that a failure leaves the file as it was. */
static int replace_file(gpucache_buffer *buffer, const char *path, mode_t mode,
                        struct error *error) {
    char *temporary;
    if (asprintf(&temporary, "%.*s.gpucachectl-XXXXXX", (int)(basename(path) - path), path) < 0)
        return cannot_write(path, ENOMEM, error);
    const int descriptor = mkostemp(temporary, O_CLOEXEC);
    int status = descriptor < 0 ? cannot_write(path, errno, error)
                                : copy_out(buffer, descriptor, path, error);
    if (status == STATUS_OK &&
        (fchmod(descriptor, mode) < 0 || fsync(descriptor) < 0 || rename(temporary, path) < 0))
        status = cannot_write(path, errno, error);
    if (descriptor >= 0) {
        close(descriptor);
        if (status != STATUS_OK)
            unlink(temporary);
    }
    free(temporary);
    return status;
}

static int write_to(gpucache_buffer *buffer, const char *path, struct error *error) {
    if (!path || strcmp(path, "-") == 0)
        return copy_out(buffer, STDOUT_FILENO, "standard output", error);
    struct stat file;
    if (stat(path, &file) < 0)
        return replace_file(buffer, path, mode_of_new_files(), error);
    char linked[PATH_MAX];
    if (S_ISREG(file.st_mode))
        return access(path, W_OK) == 0 && realpath(path, linked)
                   ? replace_file(buffer, linked, file.st_mode & ACCESSPERMS, error)
                   : cannot_write(path, errno, error);
    const int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0)
        return cannot_write(path, errno, error);
    const int status = copy_out(buffer, descriptor, path, error);
    close(descriptor);
    return status;
}

int command_get(const struct arguments *arguments, struct error *error) {
    const char *path = arguments->operands[1];
    if (!path && isatty(STDOUT_FILENO))
        return error_set(error, STATUS_USAGE, "name a file, or - to write to this terminal");
    uint64_t wait_ms = 0;
    struct target target;
    gpucache_buffer *buffer;
    int status = time_parse("wait", arguments->wait, &wait_ms, error);
    if (status == STATUS_OK)
        status = target_find(&target, arguments, arguments->operands[0], wait_ms, error);
    if (status != STATUS_OK)
        return status;
    memory_select(target.memory);
    const int r = gpucache_buffer_open(&buffer, target.memory, target.name, target.options);
    if (r < 0)
        return library_result(r, error);
    status = write_to(buffer, path, error);
    gpucache_buffer_close(buffer);
    return status;
}
