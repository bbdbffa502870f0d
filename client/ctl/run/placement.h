/* Which memories a job's sizes apply to, and which GPUs it may use: run --memory. */
#pragma once

#include "client/ctl/command.h"
#include "proto/wire.h"

enum { JOB_MEMORIES_MAX = 66 };

struct placement {
    const struct arguments *arguments;
    struct job_memory {
        Wire__Kind kind;
        int device; /* the caller's own number of a GPU, or -1 */
        uint8_t uuid[WIRE_UUID_BYTES];
    } memories[JOB_MEMORIES_MAX];
    size_t count;
    bool is_confined;  /* to the GPUs among them */
    bool is_undecided; /* to one of those, which the daemon is to choose */
};

/* Those that return an int give an exit_status. This one may start CUDA's threads. */
int placement_read(struct placement *placement, const struct arguments *arguments,
                   const Wire__Welcome *welcome, struct error *error);
bool placement_has(const struct placement *placement, const Wire__Memory *served);
/* Fills in the sizes for that memory. Returns false if the job has nothing to say of it. */
bool placement_terms(const struct placement *placement, const Wire__Welcome *welcome,
                     uint32_t index, Wire__StartJob *terms);
void placement_decide(struct placement *placement, const Wire__Memory *chosen);
/* Tells the command which GPUs it has, and where it is under a limit. */
int placement_export(const struct placement *placement, const Wire__Welcome *welcome,
                     struct error *error);
