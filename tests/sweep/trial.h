/* One run of the scenario, with a daemon of its own and at most one fault. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum victim { LIBRARY, DAEMON };

struct fault {
    enum victim victim;
    int cuda_error; /* 0: it is an allocation that fails */
    bool onwards;
    uint64_t nth; /* 0: nothing fails */
};

struct trial {
    uint64_t calls;          /* that the victim made, of the fault's kind */
    unsigned descriptors[2]; /* open at the end, by victim */
    bool was_noticed;        /* the scenario got a result that it did not expect */
};

/* Returns NULL, or what went wrong. `clean` is a run without a fault, or NULL for that run. */
const char *trial_run(struct trial *trial, const struct fault *fault, const struct trial *clean);
void trial_show_logs(void);
