/* One memory's figures by the ledger, as they are or as they would be. */
#pragma once

#include "tests/simulation/world.h"

struct tally {
    unsigned memory;
    struct rules rules;
    uint64_t used[SUBJECTS], drawn[SUBJECTS];
    uint64_t beside[SUBJECTS]; /* used on the other GPU */
    uint64_t held, withheld, orphaned;
};

/* What a grant would come to. */
struct verdict {
    bool meets_limit, meets_gpus_limit, passes_limit, is_covered;
    uint64_t growth;
    struct tally after;
};

struct tally tally_now(unsigned memory);
/* Adds what is reserved and not in use. */
struct tally tally_closed(struct tally tally);
/* Any request but that one may be with the driver, and so be charged already. */
struct tally tally_at_worst(const struct ask *ask);
struct verdict tally_try(struct tally tally, const struct ask *ask, uint64_t size);
uint64_t limit_of(const struct rules *rules, unsigned subject);
