/* gpucachectl put */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ctl/buffers/buffers.h"
#include "client/ctl/gpu.h"
#include "common/bytes.h"
#include "common/log.h"
#include "common/options.h"
#include "proto/wire.h"

struct input {
    const char *name;
    int descriptor;
    uint64_t size;
};

static int cannot_read(const struct input *input, struct error *error) {
    return error_set(error, STATUS_BAD_INPUT, "%s: cannot read it: %s", input->name,
                     strerror(errno));
}

/* A buffer's size comes before its bytes, so what has no size is first read into memory. */
static int spool(struct input *input, uint64_t size_max, struct error *error) {
    const int copy = memfd_create("gpucachectl-put", MFD_CLOEXEC);
    int status = copy < 0 ? cannot_read(input, error) : STATUS_OK;
    char piece[64 * KIB];
    for (ssize_t count;
         status == STATUS_OK &&
         (count = TEMP_FAILURE_RETRY(read(input->descriptor, piece, sizeof piece)));) {
        if (count < 0)
            status = cannot_read(input, error);
        else if ((input->size += (uint64_t)count) > size_max)
            status =
                error_set(error, STATUS_OUT_OF_MEMORY, "%s has more than the %s that would fit",
                          input->name, BYTES(size_max));
        else if (write_quietly(copy, piece, (size_t)count) < 0)
            status = error_set(error, STATUS_OUT_OF_MEMORY,
                               "no host memory to hold %s; put it in a file first", input->name);
    }
    close(input->descriptor);
    input->descriptor = copy;
    lseek(copy, 0, SEEK_SET);
    return status;
}

static int measure(struct input *input, const char *memory, struct error *error) {
    struct stat file;
    if (fstat(input->descriptor, &file) < 0)
        return cannot_read(input, error);
    if (S_ISREG(file.st_mode) && file.st_size > 0) {
        input->size =
            excess((uint64_t)file.st_size, (uint64_t)lseek(input->descriptor, 0, SEEK_CUR));
        return STATUS_OK;
    }
    size_t available, total;
    const int status = library_result(gpucache_memory_available(memory, &available, &total), error);
    return status == STATUS_OK ? spool(input, total, error) : status;
}

static int changed_size(const struct input *input, struct error *error) {
    return error_set(error, STATUS_BAD_INPUT,
                     "%s changed its size while it was read; wait for its writer, or pipe it in",
                     input->name);
}

static int fill(char *start, char *stage, const struct input *input, struct error *error) {
    for (uint64_t done = 0; done < input->size;) {
        const ssize_t count =
            TEMP_FAILURE_RETRY(read(input->descriptor, stage ? stage : start + done,
                                    min_u64(input->size - done, STAGE_BYTES)));
        if (count <= 0)
            return count < 0 ? cannot_read(input, error) : changed_size(input, error);
        if (stage && gpu_copy(start + done, stage, (size_t)count, error) < 0)
            return STATUS_FAILED;
        done += (uint64_t)count;
    }
    char extra;
    return read(input->descriptor, &extra, 1) > 0 ? changed_size(input, error) : STATUS_OK;
}

static int write_buffer(gpucache_buffer *buffer, const char *memory, struct input *input,
                        struct error *error) {
    int status = measure(input, memory, error);
    if (status != STATUS_OK)
        return status;
    if (input->size == 0)
        return error_set(error, STATUS_BAD_INPUT, "%s is empty, and a buffer has at least 1 byte",
                         input->name);
    struct gpucache_buffer_info info;
    char *stage = NULL;
    if ((status = library_result(gpucache_buffer_allocate(buffer, input->size), error)) ==
            STATUS_OK &&
        (status = buffer_prepare_copy(buffer, &info, &stage, error)) == STATUS_OK)
        status = fill(info.ptr, stage, input, error);
    free(stage);
    return status;
}

/* The name is claimed first, so that a pipe is not drained in vain. */
static int put(const struct arguments *arguments, const char *options, struct input *input,
               struct error *error) {
    const char *name = arguments->operands[0],
               *memory = arguments->memory ? arguments->memory : "host";
    memory_select(memory);
    gpucache_buffer *buffer;
    int must_fill;
    const int r = gpucache_buffer_acquire(&buffer, &must_fill, memory, name, options);
    int status = r == -ETIMEDOUT || (r == 0 && !must_fill)
                     ? error_set(error, STATUS_FAILED,
                                 "there is a buffer \"%s\" in %s already; remove it with "
                                 "gpucachectl rm, or use another name",
                                 name, memory)
                     : library_result(r, error);
    if (status == STATUS_OK && (status = write_buffer(buffer, memory, input, error)) == STATUS_OK)
        status = library_result(
            gpucache_buffer_publish(buffer, arguments->metadata, GPUCACHE_STREAM_ANY), error);
    gpucache_buffer_close(buffer);
    return status;
}

static int check_flags(const struct arguments *arguments, struct error *error) {
    struct options options;
    if (arguments->mode && options_set(&options, SCOPE_BUFFER, "mode", arguments->mode, error) < 0)
        return STATUS_USAGE;
    if (arguments->metadata && strlen(arguments->metadata) > WIRE_METADATA_BYTES_MAX)
        return error_set(error, STATUS_USAGE, "--metadata has at most %d bytes",
                         WIRE_METADATA_BYTES_MAX);
    return time_parse("ttl", arguments->ttl, &options.ttl_ms, error);
}

int command_put(const struct arguments *arguments, struct error *error) {
    int status = check_flags(arguments, error);
    if (status != STATUS_OK || (status = library_use_socket(arguments->socket, error)) != STATUS_OK)
        return status;
    char options[256];
    snprintf(options, sizeof options, "wait_ms=0,mode=%s,evictable=%d,ttl_ms=%s",
             arguments->mode ? arguments->mode : "0600", arguments->evictable,
             arguments->ttl ? arguments->ttl : "0");

    const char *path = arguments->operands[1];
    const bool is_piped = strcmp(path, "-") == 0;
    struct input input = {.name = is_piped ? "standard input" : path,
                          .descriptor = is_piped ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC)};
    if (input.descriptor < 0)
        return cannot_read(&input, error);
    status = put(arguments, options, &input, error);
    close(input.descriptor);
    return status;
}
