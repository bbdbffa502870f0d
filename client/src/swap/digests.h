/* Telling what pieces hold without copying them. Under the engine's lock, in the mover's scope. */
#pragma once

#include "client/src/swap/copy.h"
#include "client/src/swap/mover.h"

/* The first call in a context loads the kernel and checks it against the CPU. */
bool digests_work(struct mover *mover);

struct digest_job {
    const char *address;
    uint64_t size;
    struct part *parts; /* to fill in; they stay as they are if anything fails */
};

/* It reorders the jobs. */
void digests_take(struct mover *mover, struct digest_job *jobs, size_t count);
