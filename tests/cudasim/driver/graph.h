/* Graphs: captured work, to be launched any number of times. */
#pragma once

#include "queue.h"

/* A node follows two earlier ones, which may be the same. Node 0 is an empty root. */
struct graph_node {
    struct work work;
    size_t after[2];
};

cudaGraph_t graph_new(CUcontext context);
/* Returns the new node's index. */
size_t graph_add(cudaGraph_t graph, const struct work *work, size_t after, size_t also);
/* Whether all of the graph's work is ordered before, or is, that node. */
bool graph_is_joined_at(cudaGraph_t graph, size_t node);
void graph_free(cudaGraph_t graph);
unsigned graphs_alive(void);
