/* Describing the daemon's buffers in this process's terms. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/src/api/call.h"
#include "client/src/base/state.h"
#include "client/src/buffer/request.h"
#include "client/src/remote/call.h"
#include "client/src/remote/session.h"
#include "client/src/runtime/process.h"
#include "common/text.h"

/* The daemon's GPUs, copied, since its session may end while the list is visited. */
struct served_gpus {
    uint64_t session;
    size_t count;
    struct served_gpu {
        uint32_t index;
        uint8_t uuid[WIRE_UUID_BYTES];
        struct uuid_text name; /* ours for it; empty until it is needed */
    } gpus[GPU_DEVICES_MAX];
};

static void read_served_gpus(struct served_gpus *served) {
    state_lock();
    served->session = connection.session;
    const Wire__Welcome *welcome = connection.connected ? connection.dial.welcome->welcome : NULL;
    for (uint32_t i = 0; welcome && i < welcome->n_memories && served->count < GPU_DEVICES_MAX;
         i++) {
        const Wire__Memory *memory = welcome->memories[i];
        if (memory->kind != WIRE__KIND__KIND_CUDA || memory->uuid.len != WIRE_UUID_BYTES)
            continue;
        struct served_gpu *gpu = &served->gpus[served->count++];
        gpu->index = i;
        memcpy(gpu->uuid, memory->uuid.data, sizeof gpu->uuid);
    }
    state_unlock();
}

static struct uuid_text name_gpu(const uint8_t *uuid) {
    struct uuid_text name = uuid_format(uuid);
    struct error ignored;
    struct gpu_description description;
    for (int device = 0, count = gpu_device_count(&ignored); device < count; device++)
        if (gpu_describe(device, &description) == 0 &&
            memcmp(description.uuid, uuid, sizeof description.uuid) == 0)
            snprintf(name.text, sizeof name.text, "cuda:%d", device);
    return name;
}

/* CUDA is started only if a buffer is on a GPU. */
static const char *name_memory(struct served_gpus *served, const Wire__Buffer *buffer) {
    for (struct served_gpu *gpu = served->gpus; gpu < served->gpus + served->count; gpu++) {
        if (gpu->index != buffer->memory_index)
            continue;
        if (!gpu->name.text[0])
            gpu->name = name_gpu(gpu->uuid);
        return gpu->name.text;
    }
    return buffer->memory;
}

int gpucache_buffer_list(void (*visit)(const struct gpucache_buffer_info *info, void *context),
                         void *context) {
    API_CALL(api);
    if (!visit)
        return api_null_argument(&api, "visit");
    int r = process_check(&api.error);
    if (r < 0)
        return api_result(&api, r);
    process_watch_exit(false, false);
    if (session_connect(buffers_effort(), &api.error) < 0)
        return api_result(&api, buffers_need_daemon(&api.error));
    struct served_gpus served = {0};
    read_served_gpus(&served);

    Wire__Empty empty = WIRE__EMPTY__INIT;
    struct call call = {0};
    session_call(served.session, &WIRE_MESSAGE(GET_BUFFERS, get_buffers, 0, &empty), &call,
                 DIAL_TIMEOUT_MS);
    r = call_result(&call, WIRE__MESSAGE__BODY_BUFFERS, &api.error);
    for (size_t i = 0; r == 0 && i < call.answer->buffers->n_buffers; i++) {
        const Wire__Buffer *buffer = call.answer->buffers->buffers[i];
        const struct gpucache_buffer_info info =
            buffer_info_of(buffer, name_memory(&served, buffer));
        visit(&info, context);
    }
    wire_message_free(call.answer);
    return api_result(&api, r == -ECONNRESET ? buffers_need_daemon(&api.error) : r);
}
