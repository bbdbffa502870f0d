/* Contexts: this process's own, and which processes have one on which device. */
#pragma once

#include "stream.h"

enum { CONTEXT_ANY_PID = -1 };

/* A device's primary context has the device's index, and its handle outlives a reset. The handle of
 * a destroyed context is given to the next that is made. */
struct CUctx_st {
    uint64_t id; /* 0 while it is not alive; never reused */
    int index, device;
    unsigned retains;
    struct CUstream_st legacy;
    struct ref record;
};

/* The top of this thread's stack, which may have ended; or NULL. */
CUcontext context_current(void);
/* Fails unless it is alive, and has that id. */
cudaError_t context_check_current(uint64_t id);
/* The same for any handle, which may be garbage. */
cudaError_t context_check(CUcontext context);
/* By index. NULL unless it is alive. */
CUcontext context_at(int index);
bool context_exists(int device);
/* At exit. */
void contexts_abandon(void);

/* Whether exclusive-process mode keeps this process off the device. */
bool context_is_locked_out(int device);
unsigned context_count(int physical, pid_t pid);

/* At the first CUDA call, whether or not that makes a context. */
void context_join_mps(void);
bool context_is_mps_client(pid_t pid);
