#include "client/src/stream/context.h"

#include "client/src/stream/gate.h"
#include "client/src/stream/registry.h"

bool contexts_enter_gate(void) {
    return gate_allows(GATE_CLOSE) && !streams_are_capturing() && gate_enter(GATE_CLOSE);
}

static int wait_for_context(gpu_stream waiter, gpu_context context) {
    struct gpu_scope scope;
    gpu_event event;
    gpu_enter(&scope, context);
    int status = gpu_event_create(&event);
    if (status == 0) {
        if ((status = gpu_event_record_context(event)) == 0)
            status = gpu_stream_wait(waiter, event);
        gpu_event_destroy(event);
    }
    gpu_leave(&scope);
    return status == GPU_CONTEXT_ENDED ? 0 : status;
}

int contexts_record(gpu_event event, gpu_context own) {
    gpu_context contexts[GPU_CONTEXTS_MAX];
    const unsigned count = gpu_live_contexts(contexts);
    if (count <= 1)
        return gpu_context_has_ended(own) ? GPU_CONTEXT_ENDED : gpu_event_record_context(event);
    gpu_stream joiner;
    int status = gpu_stream_create(&joiner);
    if (status != 0)
        return status;
    for (unsigned i = 0; i < count && status == 0; i++)
        status = wait_for_context(joiner, contexts[i]);
    if (status == 0)
        status = gpu_event_record(event, joiner);
    gpu_stream_destroy(joiner); /* its work goes on */
    return status;
}
