/* Giving another process the way to a segment. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "client/src/api/call.h"
#include "client/src/backing/descriptor.h"
#include "client/src/base/state.h"
#include "client/src/gpu/failure.h"
#include "client/src/pool/sleep.h"
#include "client/src/remote/call.h"
#include "common/descriptor.h"

static int daemon_is_gone(struct error *error) {
    return error_set(error, -ENODEV,
                     "the daemon that the segment came from has gone, and only it could export "
                     "it; copy the data to a new block");
}

static int ask_for_descriptor(const struct mapping *mapping, int *descriptor, struct error *error) {
    Wire__GetDescriptor body = WIRE__GET_DESCRIPTOR__INIT;
    body.segment = mapping->id;
    struct call call = {.descriptor = descriptor};
    session_call(mapping->session, &WIRE_MESSAGE(GET_DESCRIPTOR, get_descriptor, 0, &body), &call,
                 DIAL_TIMEOUT_MS);
    const int r = call_result(&call, WIRE__MESSAGE__BODY_DONE, error);
    wire_message_free(call.answer);
    if (r < 0)
        return r == -ECONNRESET ? daemon_is_gone(error) : -ENODEV;
    return *descriptor >= 0 ? 0 : descriptor_cannot_be_mapped(mapping->size, EBADF, error);
}

static int export_own(const struct mapping *mapping, struct gpucache_segment *segment,
                      struct error *error) {
    if (mapping_keep_awake(mapping, error) < 0)
        return -EBUSY;
    struct gpu_scope scope;
    gpu_enter(&scope, mapping->range ? mapping->memory->device : mapping->context);
    const int status = mapping->range ? gpu_export_page(&segment->descriptor, mapping->address)
                                      : gpu_export(segment->handle, mapping->address);
    gpu_leave(&scope);
    if (status != 0)
        return cuda_failure(error, "the segment cannot be exported", status);
    if (!mapping->range)
        return 0;
    fcntl(segment->descriptor, F_SETFD, FD_CLOEXEC);
    segment->descriptor = descriptor_lift(segment->descriptor);
    return segment->descriptor >= 0 ? 0 : descriptor_cannot_be_mapped(mapping->size, EBADF, error);
}

/* The caller's block is live, so the mapping stays as it is. */
static int export_at(const void *address, struct gpucache_segment *segment, struct error *error) {
    state_lock();
    const struct mapping *mapping = mapping_at(address);
    const bool is_held =
        mapping && mapping->state == MAPPING_HELD && mapping->memory->kind == MEMORY_CUDA;
    const bool has_its_daemon =
        is_held && connection.connected && mapping->instance == connection.instance;
    state_unlock();
    if (!is_held)
        return error_set(error, -EINVAL, "%p is not in a live block of a GPU's pool", address);
    *segment = (struct gpucache_segment){
        .base = mapping->address, .bytes = mapping->size, .descriptor = -1};
    if (mapping->transport == WIRE__TRANSPORT__TRANSPORT_LOCAL)
        return export_own(mapping, segment, error);
    if (!has_its_daemon)
        return daemon_is_gone(error);
    if (mapping->transport == WIRE__TRANSPORT__TRANSPORT_VMM)
        return ask_for_descriptor(mapping, &segment->descriptor, error);
    memcpy(segment->handle, mapping->handle, sizeof segment->handle);
    return 0;
}

int gpucache_export(const void *address, struct gpucache_segment *given) {
    API_CALL(call);
    if (!given)
        return api_null_argument(&call, "segment");
    struct gpucache_segment segment;
    int r = api_check_struct(given, "gpucache_segment", &call.error);
    if (r == 0 && (r = export_at(address, &segment, &call.error)) == 0)
        api_write_struct(given, &segment, sizeof segment);
    return api_result(&call, r);
}
