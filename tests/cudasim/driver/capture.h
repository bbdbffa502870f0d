/* Stream capture, and what it forbids. */
#pragma once

#include "stream.h"

struct capture {
    unsigned long long id;
    enum cudaStreamCaptureMode mode;
    pthread_t thread;
    cudaStream_t origin;
    cudaGraph_t graph;
    bool is_spoiled;
    struct capture *next;
};

/* NULL once that capture has ended. */
struct capture *capture_find(unsigned long long id);
cudaError_t capture_add(cudaStream_t stream, const struct work *work);
/* Makes the stream follow a node of the capture, drawing the stream in if need be. */
cudaError_t capture_follow(cudaStream_t stream, struct capture *capture, size_t node);
/* Takes a stream that is going away out of its capture, which is spoiled. */
void capture_abandon(cudaStream_t stream);

/* Invalidates the capture, if there is one, and returns `error`. */
cudaError_t capture_spoil(struct capture *capture, cudaError_t error);
/* Invalidates the captures on a context's streams. Returns whether there were any. */
bool capture_spoil_context(CUcontext context, bool blocking_only);
/* Fails, and invalidates them, if captures forbid this thread an unsafe call. */
cudaError_t capture_check_unsafe_call(void);
