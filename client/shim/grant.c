#include "client/shim/grant.h"

#include <errno.h>
#include <stdlib.h>

#include "client/shim/start.h"
#include "client/shim/swap/gate.h"
#include "client/shim/tend.h"
#include "common/bytes.h"
#include "common/log.h"

struct attempt {
    const struct call *call;
    CUresult result;
    bool is_gated;
};

static int claim(void *context) {
    struct attempt *attempt = context;
    if ((attempt->result = gate_step_in(attempt->is_gated)) != CUDA_SUCCESS)
        return -EIO;
    attempt->result = call_driver(attempt->call);
    if (attempt->result == CUDA_ERROR_OUT_OF_MEMORY)
        gate_step_out();
    return attempt->result == CUDA_SUCCESS               ? 0
           : attempt->result == CUDA_ERROR_OUT_OF_MEMORY ? -ENOMEM
                                                         : -EIO;
}

/* A daemon asks this process for its idle memory too, but there may be none to ask. */
static CUresult ask(int device, enum urgency urgency, const struct call *call,
                    struct grant *grant) {
    struct attempt attempt = {call, CUDA_ERROR_OUT_OF_MEMORY, gate_step_out()};
    struct grant_request request = {.device = device,
                                    .size = grant->size,
                                    .only_if_spare = urgency == IF_SPARE,
                                    .can_make_room = urgency == NEEDED,
                                    .is_prompt = urgency == PROMPT,
                                    .claim = call ? claim : NULL,
                                    .context = &attempt};
    int r = library->grant(&request, &grant->lease);
    request.can_make_room = false;
    if (r < 0 && attempt.result == CUDA_ERROR_OUT_OF_MEMORY && urgency == NEEDED &&
        (give_back(device) || r == -EAGAIN))
        r = library->grant(&request, &grant->lease);
    if (gate_step_in(attempt.is_gated) != CUDA_SUCCESS && r == 0) {
        library->end_grant(grant->lease);
        r = -ENOMEM;
    }
    if (attempt.is_gated && !gate_is_inside()) /* the hook may go on to make the call */
        gate_enter(true);
    return r == 0 ? CUDA_SUCCESS : attempt.result;
}

void grant_explain_refusal(void) {
    static atomic_bool has_told;
    if (!atomic_exchange(&has_told, true))
        log_warning("%s", library->last_error());
}

CUresult grant_take(int device, uint64_t size, enum urgency urgency, const struct call *call,
                    struct grant **taken) {
    struct grant *grant = malloc(sizeof *grant);
    if (!grant)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *grant = (struct grant){.link = LIST_INIT(grant->link), .size = align_up(size, SEGMENT_UNIT)};
    const CUresult result = ask(device, urgency, call, grant);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && urgency == NEEDED)
        grant_explain_refusal();
    if (result == CUDA_SUCCESS)
        *taken = grant;
    else
        free(grant);
    return result;
}

void grant_end(struct grant *grant) {
    library->end_grant(grant->lease);
    free(grant);
}

/* Nothing says how much the call needs, so room is made in steps, up to what a context takes. */
CUresult call_again_with_room(const struct call *call, int device) {
    static const uint64_t steps[] = {SEGMENT_UNIT, 32 * MIB, 256 * MIB, GIB};
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    const enum urgency urgency = shim_mode() == SHIM_SWAP ? NEEDED : PROMPT;
    if (give_back(device))
        result = call_driver(call);
    for (size_t i = 0;
         i < LENGTH(steps) && result == CUDA_ERROR_OUT_OF_MEMORY && device_exists(device); i++) {
        struct grant *grant;
        if ((result = grant_take(device, steps[i], urgency, call, &grant)) == CUDA_SUCCESS)
            grant_end(grant);
    }
    return result;
}
