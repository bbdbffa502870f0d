/* The daemon's leave to hold some bytes of a GPU, and the driver's calls that are made under it. */
#pragma once

#include "client/shim/entry.h"
#include "common/list.h"

struct grant {
    struct list link;
    struct mapping *lease;
    uint64_t size;
};

enum urgency {
    IF_SPARE, /* quietly, and without waiting */
    NEEDED,   /* as the options say; a refusal is explained once */
    PROMPT,   /* quietly; it takes all that a request can get without waiting */
};

/* Gets a grant and then, unless it is NULL, makes the call. Returns CUDA_ERROR_OUT_OF_MEMORY for a
 * refusal, or the call's result; only with CUDA_SUCCESS is there a grant. No lock may be held. */
CUresult grant_take(int device, uint64_t size, enum urgency urgency, const struct call *call,
                    struct grant **grant);
void grant_end(struct grant *grant);
/* Some programs probe for memory, so only the first refusal is explained. */
void grant_explain_refusal(void);

/* For a call that has run out of memory though it needs no new grant: has idle memory freed, here
 * and in other processes, and makes it again. The device is -1 if it is not known. */
CUresult call_again_with_room(const struct call *call, int device);
