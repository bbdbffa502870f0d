/* A job's limits and reservations, held by a control session that outlasts daemon restarts. */
#pragma once

#include "client/ctl/command.h"
#include "proto/dial.h"

enum { RESERVED_MEMORIES_MAX = 66 };

struct reservation {
    const struct arguments *arguments;
    uint64_t job;
    struct socket_paths paths; /* the one daemon, by its absolute path */
    struct reserved_memory {
        Wire__Kind kind;
        uint8_t uuid[WIRE_UUID_BYTES];
    } memories[RESERVED_MEMORIES_MAX];
    size_t memory_count;

    struct dial dial;     /* its socket is -1 while there is no daemon */
    uint32_t next_index;  /* in the daemon's list: those before it are granted */
    uint64_t deadline_ms; /* for the grants */
    uint64_t redial_ms;
    bool has_started, is_yielding;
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
