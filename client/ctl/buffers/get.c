/* gpucachectl get */
#include <stdlib.h>
#include <unistd.h>

#include "client/ctl/buffers/buffers.h"
#include "client/ctl/gpu.h"
#include "client/ctl/output_file.h"
#include "common/bytes.h"
#include "common/log.h"

static int copy_out(void *buffer, int descriptor, const char *name, struct error *error) {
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
            status = output_file_failed(name, -r, error);
    }
    free(stage);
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
    status = output_file_write(path, copy_out, buffer, error);
    gpucache_buffer_close(buffer);
    return status;
}
