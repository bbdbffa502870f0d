/* Every call of the program's passes here. */
#include <string.h>

#include "client/shim/entry.h"
#include "client/shim/grant.h"
#include "client/shim/hooks.h"
#include "client/shim/start.h"
#include "client/shim/swap/gate.h"
#include "client/shim/swap/holds.h"
#include "client/shim/swap/pause.h"
#include "common/cancel.h"
#include "common/macros.h"

/* No function is called by its own type. */
#if defined(__clang__)
#pragma clang attribute push(__attribute__((no_sanitize("function"))), apply_to = function)
#endif

CUresult call_driver(const struct call *call) {
    const word *w = call->words;
    const double *r = call->reals;
    return call->entry->real(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10],
                             w[11], w[12], w[13], w[14], w[15], w[16], w[17], r[0], r[1], r[2],
                             r[3]);
}

/* A thread that was cancelled in a hook would leave the books wrong. */
static NOINLINE CUresult call_hook(const struct call *call) {
    NO_CANCEL;
    const hook_function hook = call->entry->hook;
    if (!hook_is_lookup(hook) && !shim_start())
        return call_driver(call);
    const word *w = call->words;
    return ((CUresult(*)(const struct call *, word, word, word, word, word))hook)(call, w[0], w[1],
                                                                                  w[2], w[3], w[4]);
}

static NOINLINE CUresult try_again(const struct call *call) {
    NO_CANCEL;
    const enum call_class class = call->entry->class;
    CUdevice device;
    if ((class != CLASS_LAUNCH && class != CLASS_LOAD) || !shim_start())
        return CUDA_ERROR_OUT_OF_MEMORY;
    return call_again_with_room(call, cuda.context_device(&device) == CUDA_SUCCESS ? device : -1);
}

static CUresult make_call(const struct call *call) {
    if (call->entry->hook)
        return call_hook(call);
    const CUresult result = call_driver(call);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? try_again(call) : result;
}

/* A call that comes from within another, as a profiler's may, is inside already. */
static NOINLINE CUresult call_slowly(const struct call *call) {
    if (!call->entry->is_gated || gate_is_inside())
        return make_call(call);
    CUresult result = gate_enter(true);
    if (result != CUDA_SUCCESS)
        return result;
    if ((result = make_call(call)) == CUDA_SUCCESS && call->entry->class == CLASS_INTEROP)
        hold_awake("it shares memory with graphics or another API");
    gate_leave();
    pause_for_torture();
    return result;
}

CUresult shim_forward(PARAMETERS, double number_bits) {
    uint64_t number;
    memcpy(&number, &number_bits, sizeof number);
    const struct entry *entry = &entries[number];
    if (UNLIKELY(!entry->real) && !entry_bind((unsigned)number))
        return CUDA_ERROR_NOT_FOUND;
    const bool is_gated = entry->is_gated;
    if (UNLIKELY(entry->hook ||
                 (is_gated && (entry->class == CLASS_INTEROP || !gate_enter_quickly()))))
        return call_slowly(&(struct call){entry, {WORDS}, {REALS}});
    CUresult result = entry->real(WORDS, REALS);
    if (UNLIKELY(result == CUDA_ERROR_OUT_OF_MEMORY))
        result = try_again(&(struct call){entry, {WORDS}, {REALS}});
    if (is_gated)
        gate_leave();
    return result;
}

#if defined(__clang__)
#pragma clang attribute pop
#endif
