/* The search for the smallest device on which some traces run under one policy. */
#pragma once

#include "client/ctl/replay/workload.h"

enum { SEARCH_MARGIN_PERCENT = 5 };

struct search {
    /* The question */
    const struct workload *workload;
    size_t first, count; /* of its jobs; several take turns */
    uint64_t peak_bytes; /* that they have in use */
    const char *options; /* the pools', but for the policy */
    const char *policy;
    unsigned passes;

    /* The answer. Both sizes were run; they are 0 if none will do, and `error` then says why. */
    int status; /* STATUS_OK for any answer */
    uint64_t smallest, recommended;
    struct error error;
};

/* Starts daemons on `socket`, and workers: see worker.h for what that asks of the caller. */
void search_run(struct search *search, const char *socket);
