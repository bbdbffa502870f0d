/* The engine's thread prepares for sleep in the background, with calls that may spoil a capture. */
#include "client/shim/capture.h"
#include "client/shim/hooks.h"
#include "client/shim/start.h"
#include "client/shim/swap/hooks.h"

CUresult swap_begin_capture(const struct call *call) {
    library->swap->observe_capture(true);
    const CUresult result = on_begin_capture(call);
    if (result != CUDA_SUCCESS)
        library->swap->observe_capture(false);
    return result;
}

CUresult swap_end_capture(const struct call *call) {
    const CUresult result = on_end_capture(call);
    if (capture_ends_with(result))
        library->swap->observe_capture(false);
    return result;
}
