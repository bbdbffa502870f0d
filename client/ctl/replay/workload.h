/* The traces named on a command line, read and cut into turns. */
#pragma once

#include <limits.h>

#include "client/ctl/command.h"
#include "client/ctl/json_output.h"
#include "client/ctl/replay/turns.h"

struct job {
    const char *path;
    char name[NAME_MAX + 1]; /* the file's, without its folder, ".xz" and ".csv" */
    struct trace trace;
};

struct workload {
    struct job jobs[TURN_TRACES_MAX]; /* in the order of the files' names */
    struct turns turns[TURN_TRACES_MAX];
    size_t count;
    uint64_t operations;
    uint64_t joint_peak, sum_of_peaks;
};

/* Warns of rows that cannot be replayed as written. Returns an exit_status; after a failure there
 * is nothing to clear. */
int workload_load(struct workload *workload, const struct arguments *arguments,
                  struct error *error);
void workload_clear(struct workload *workload);

/* The path for a message. */
const char *job_source(const struct job *job);

/* What is known without a replay. */
json_t *job_to_json(const struct job *job);
json_t *workload_to_json(const struct workload *workload);
json_t *workload_traces_to_json(const struct workload *workload);
