#include "client/src/stream/context.h"

#include "client/src/stream/gate.h"
#include "client/src/stream/registry.h"

bool contexts_enter_gate(void) {
    return gate_allows(GATE_CLOSE) && !streams_are_capturing() && gate_enter(GATE_CLOSE);
}

static int wait_for_context(gpu_stream waiter, int device) {
    struct gpu_scope scope;
    gpu_event event;
    gpu_enter(&scope, device);
    int status = gpu_event_create(&event);
    if (status == 0) {
        if ((status = gpu_event_record_context(event, device)) == 0)
            status = gpu_stream_wait(waiter, event);
        gpu_event_destroy(event);
    }
    gpu_leave(&scope);
    return status;
}

int contexts_record(gpu_event event, int device, uint64_t devices) {
    if (devices == (uint64_t)1 << device)
        return gpu_event_record_context(event, device);
    gpu_stream joiner;
    int status = gpu_stream_create(&joiner);
    if (status != 0)
        return status;
    for (; devices && status == 0; devices &= devices - 1)
        status = wait_for_context(joiner, __builtin_ctzll(devices));
    if (status == 0)
        status = gpu_event_record(event, joiner);
    gpu_stream_destroy(joiner); /* its work goes on */
    return status;
}
