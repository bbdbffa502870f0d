/* Announcing captures, and releasing their graphs. */
#include <errno.h>

#include "client/src/api/call.h"
#include "client/src/base/state.h"
#include "client/src/pool/graph.h"
#include "client/src/runtime/reset.h"

int gpucache_capture_begin(gpucache_stream stream, gpucache_graph *graph) {
    API_CALL(call);
    if (!graph)
        return api_null_argument(&call, "graph");
    resets_notice();
    struct use use = {0};
    int r = use_resolve_current(&use, stream, &call.error);
    if (r == 0 && use.handle == GPU_STREAM_LEGACY)
        r = error_set(&call.error, -EINVAL,
                      "the legacy default stream cannot be captured; create a stream");
    return api_result(&call, r < 0 ? r : graphs_begin_capture(&use, graph, &call.error));
}

int gpucache_capture_end(gpucache_stream stream) {
    API_CALL(call);
    return api_result(&call, graphs_end_capture(stream, &call.error));
}

int gpucache_graph_release(gpucache_graph id, gpucache_stream stream) {
    API_CALL(call);
    if (process_is_exiting())
        return 0;
    resets_notice();
    struct use use = {0};
    int r = stream == GPUCACHE_STREAM_ANY ? 0 : use_resolve_current(&use, stream, &call.error);
    if (r == 0 && use.is_capturing)
        r = error_set(
            &call.error, -EBUSY,
            "the stream is capturing a graph; name the one that this graph was launched on");
    if (r < 0)
        return api_result(&call, r);
    return api_result(&call, graphs_release(id, &use, &call.error));
}
