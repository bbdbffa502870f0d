#include "graph.h"

#include "capture.h"

#include <stdlib.h>
#include <string.h>

/* An executable graph is a copy with a flag. */
struct CUgraph_st {
    CUcontext context;
    bool is_executable;
    struct graph_node *nodes;
    size_t count;
    struct op *last_launch;
    cudaGraph_t next;
};

static cudaGraph_t graphs;

size_t graph_add(cudaGraph_t graph, const struct work *work, size_t after, size_t also) {
    graph->nodes = resize(graph->nodes, graph->count + 1, sizeof *graph->nodes);
    graph->nodes[graph->count] = (struct graph_node){*work, {after, also}};
    return graph->count++;
}

cudaGraph_t graph_new(CUcontext context) {
    cudaGraph_t graph = resize(NULL, 1, sizeof *graph);
    *graph = (struct CUgraph_st){.context = context, .next = graphs};
    graphs = graph;
    graph_add(graph, &(struct work){0}, 0, 0);
    return graph;
}

bool graph_is_joined_at(cudaGraph_t graph, size_t node) {
    bool *reached = memset(resize(NULL, graph->count, 1), 0, graph->count);
    bool joined = true;
    reached[node] = true;
    for (size_t i = graph->count; i-- > 0;) {
        if (reached[i])
            reached[graph->nodes[i].after[0]] = reached[graph->nodes[i].after[1]] = true;
        else if (graph->nodes[i].work.run)
            joined = false;
    }
    free(reached);
    return joined;
}

void graph_free(cudaGraph_t graph) {
    cudaGraph_t *link = &graphs;
    while (*link != graph)
        link = &(*link)->next;
    *link = graph->next;
    op_keep(&graph->last_launch, NULL);
    free(graph->nodes);
    free(graph);
}

unsigned graphs_alive(void) {
    unsigned count = 0;
    for (cudaGraph_t graph = graphs; graph; graph = graph->next)
        count++;
    return count;
}

static cudaGraph_t find(const void *handle, bool is_executable) {
    for (cudaGraph_t graph = graphs; graph; graph = graph->next)
        if (graph == handle && graph->is_executable == is_executable)
            return graph;
    if (handle)
        violation("%s: the graph is destroyed or never existed", api_name());
    return NULL;
}

static cudaError_t instantiate(cudaGraphExec_t *executable, cudaGraph_t graph) {
    graph = find(graph, false);
    if (!executable || !graph)
        return cudaErrorInvalidValue;
    cudaGraph_t copy = graph_new(graph->context);
    copy->is_executable = true;
    for (const struct graph_node *node = graph->nodes + 1; node < graph->nodes + graph->count;
         node++)
        graph_add(copy, &node->work, node->after[0], node->after[1]);
    *executable = (cudaGraphExec_t)copy;
    return cudaSuccess;
}

CUresult cuGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                     unsigned long long flags) {
    (void)flags;
    API(GraphInstantiateWithFlags, NEEDS_CONTEXT, instantiate(pGraphExec, graph));
}

/* Nodes have no handles, so they can only be counted. */
static cudaError_t count_nodes(cudaGraph_t graph, size_t *count) {
    if (!graph || !count)
        return cudaErrorInvalidValue;
    *count = 0;
    for (size_t i = 0; i < graph->count; i++)
        *count += graph->nodes[i].work.run != NULL;
    return cudaSuccess;
}

CUresult cuGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *numNodes) {
    API(GraphGetNodes, NEEDS_CONTEXT,
        nodes ? cudaErrorNotSupported : count_nodes(find(graph, false), numNodes));
}

static cudaError_t launch(cudaGraph_t graph, cudaStream_t stream) {
    const cudaError_t error = graph ? stream_use(&stream) : cudaErrorInvalidValue;
    if (error)
        return error;
    if (stream->capture)
        return capture_spoil(stream->capture, cudaErrorStreamCaptureUnsupported);

    /* Launches of one graph never overlap, even on different streams. */
    stream_submit(stream, &(struct work){0}, graph->last_launch);
    struct op **ops = resize(NULL, graph->count, sizeof *ops);
    struct op *end = op_new(&(struct work){0}, graph->context);
    ops[0] = stream->last;
    for (size_t i = 1; i < graph->count; i++) {
        const struct graph_node *node = &graph->nodes[i];
        ops[i] = op_new(&node->work, graph->context);
        op_follow(ops[i], ops[node->after[0]]);
        op_follow(ops[i], ops[node->after[1]]);
        op_submit(ops[i]);
        op_follow(end, ops[i]);
    }
    free(ops);
    op_submit(end);
    stream_submit(stream, &(struct work){0}, end);
    op_keep(&graph->last_launch, stream->last);
    return cudaSuccess;
}

CUresult cuGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    API(GraphLaunch, NEEDS_CONTEXT, launch(find(graphExec, true), stream));
}

static cudaError_t destroy(cudaGraph_t graph) {
    if (!graph)
        return cudaErrorInvalidValue;
    graph_free(graph);
    return cudaSuccess;
}

CUresult cuGraphDestroy(cudaGraph_t graph) {
    API(GraphDestroy, NEEDS_CONTEXT, destroy(find(graph, false)));
}

CUresult cuGraphExecDestroy(cudaGraphExec_t graphExec) {
    API(GraphExecDestroy, NEEDS_CONTEXT, destroy(find(graphExec, true)));
}
