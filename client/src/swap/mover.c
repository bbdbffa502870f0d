#include "client/src/swap/mover.h"

#include <string.h>

static struct mover movers[GPU_DEVICES_MAX];

void movers_after_fork(void) {
    memset(movers, 0, sizeof movers);
}

int mover_enter(struct mover **entered, struct gpu_scope *scope, int device, bool may_make) {
    struct mover *mover = *entered = &movers[device];
    if (!gpu_context_is_alive(mover->context))
        *mover = (struct mover){.device = device,
                                .context =
                                    may_make ? gpu_need_context(device) : gpu_find_context(device),
                                .round = mover->round + 1};
    gpu_enter(scope, mover->context);
    int status = scope->status;
    for (unsigned lane = 0; lane < LANES && status == 0; lane++) {
        gpu_stream stream = mover->streams[lane];
        if (!stream && (status = gpu_stream_create(&stream)) == 0)
            mover->streams[lane] = stream;
    }
    return status;
}

gpu_stream mover_stream(struct mover *mover, unsigned lane) {
    mover->is_busy[lane] = true;
    return mover->streams[lane];
}

int mover_wait(struct mover *mover, unsigned lane) {
    const int status = mover->is_busy[lane] ? gpu_stream_synchronize(mover->streams[lane]) : 0;
    mover->round += status != 0;
    mover->is_busy[lane] = status != 0 && status != GPU_CONTEXT_ENDED;
    return status;
}

int mover_drain(int device) {
    struct mover *mover = &movers[device];
    int status = 0;
    for (unsigned lane = 0; lane < LANES && status == 0; lane++) {
        if (!mover->is_busy[lane])
            continue;
        struct gpu_scope scope;
        gpu_enter(&scope, mover->context);
        status = mover_wait(mover, lane);
        gpu_leave(&scope);
        status = status == GPU_CONTEXT_ENDED ? 0 : status;
    }
    return status;
}

void *mover_retire(int device, gpu_context *context) {
    struct mover *mover = &movers[device];
    void *pinned = mover->pinned;
    if (!pinned || mover_drain(device) != 0)
        return NULL;
    *context = mover->context;
    mover->pinned = NULL;
    if (mover->kernel_state == KERNEL_SOUND)
        mover->kernel_state = KERNEL_UNTRIED;
    return pinned;
}
