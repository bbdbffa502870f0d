/* Who holds how much: one by one, or added up for each process, user or cgroup. */
#pragma once

#include <stdbool.h>

#include "proto/wire.h"

#define UID_NOT_KNOWN UINT32_MAX

/* A buffer is a holder by itself only once the client that made it has gone. */
enum holder_kind { HOLDER_CLIENT, HOLDER_BUFFER, HOLDER_OUTSIDER };

enum grouping { BY_NOTHING, BY_CLIENT, BY_USER, BY_CGROUP };

/* In one memory. All that it points to belongs to the statistics. */
struct holding {
    /* Who it is. A sum has only what it is grouped by, and otherwise "" or 0. */
    const char *memory, *name, *cgroup;
    uint32_t uid, pid;
    enum holder_kind kind;

    uint64_t held; /* leased, pending, orphaned and published */
    uint64_t live, idle, published, outside, asleep, clients;
    uint64_t idle_ms;
    int32_t priority;

    /* Of holdings_list() only. */
    const Wire__ClientStats *client; /* or NULL */
    const Wire__BufferStats *buffer; /* or NULL */
    size_t position, rank;           /* of its memory; and in that, from 0 for the largest */
};

static inline uint64_t client_held(const Wire__ClientStats *client) {
    return client->leased + client->pending + client->orphaned + client->published;
}

static inline uint64_t holding_bytes(const struct holding *holding) {
    return holding->held + holding->outside;
}

/* Both give the largest first, for free(); or NULL without host memory. */
struct holding *holdings_list(const Wire__Stats *stats, size_t *count);
struct holding *holdings_of(const Wire__Stats *stats, enum grouping grouping, size_t *count);

/* BY_NOTHING unless it is "client", "user" or "cgroup". */
enum grouping grouping_named(const char *name);
const char *grouping_name(enum grouping grouping);

int holdings_compare_sizes(const struct holding *a, const struct holding *b);
/* The name of a uid, or "?". It is good until the next call. */
const char *holder_user(uint32_t uid);
