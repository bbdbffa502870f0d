/* A job's limits and reservations, held by a control session that outlasts daemon restarts. */
#pragma once

#include "client/ctl/run/placement.h"
#include "proto/dial.h"

struct reservation {
    const struct arguments *arguments;
    uint64_t job;
    struct socket_paths paths; /* the one daemon, by its absolute path */
    struct placement placement;
    int32_t priority;

    struct dial dial;     /* its socket is -1 while there is no daemon */
    uint32_t next_index;  /* in the daemon's list: those before it are granted */
    uint64_t deadline_ms; /* for the grants */
    uint64_t redial_ms;
    bool has_started;
    bool has_heard; /* from the daemon, in the last step */
};

/* Those that return an int give an exit_status. */

/* Connects, and finds the memories. It may start CUDA's threads. */
int reservation_open(struct reservation *reservation, const struct arguments *arguments,
                     struct error *error);
/* Returns once all is granted. */
int reservation_wait(struct reservation *reservation, uint64_t wait_ms, struct error *error);
/* From then on, keeps it up until `other` is ready to be read. */
void reservation_keep_until(struct reservation *reservation, int other);
void reservation_close(struct reservation *reservation);
