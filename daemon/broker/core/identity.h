/* Who a client is, as the kernel says. It does not change, and is shared by counting. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/wire.h"

#define NAMESPACE_OURS 0

/* The principals of uid 0, and of the daemon's uid, outside the daemon's PID namespace. They are
 * stored with buffers, and users name them as owners. */
#define PRINCIPAL_SQUASHED_ROOT 4294967290U
#define PRINCIPAL_SQUASHED_DAEMON 4294967291U

/* While it has a reference, no other PID namespace can get this one's number. */
struct namespace_pin {
    unsigned references;
    void (*release)(struct namespace_pin *pin);
};

/* The processes that may see each other's old data. A segment serves one for its whole life. */
struct domain {
    uint32_t uid;
    uint64_t pid_namespace;
    struct namespace_pin *pin; /* or NULL, if the number is never reused */
};

struct identity {
    unsigned references;
    uint32_t pid; /* 0 if the daemon cannot see the process */
    uint32_t uid, gid;
    uint32_t
        principal; /* whose buffers and details are its own: its uid, unless that is squashed */
    uint64_t pid_namespace;
    struct namespace_pin *pin; /* as in a domain */
    bool is_like_daemon;       /* in its user and PID namespace, so that cudaIpc can work */
    bool is_superuser;         /* root or the daemon's user, in its PID namespace */
    bool is_admin;
    bool is_returning;            /* it may have something from an earlier daemon */
    uint64_t start_time;          /* in the kernel's ticks, or 0; with the pid it names a process */
    uint64_t token;               /* names one copy of the library in it */
    uint64_t jobs[WIRE_JOBS_MAX]; /* or 0 */
    const char *cgroup;           /* "" if unknown */
    size_t group_count;
    uint32_t groups[]; /* the supplementary ones */
};

/* Copies the groups and the path. NULL if memory runs out. */
struct identity *identity_new(uint32_t uid, uint32_t gid, const uint32_t *groups,
                              size_t group_count, const char *cgroup);
struct identity *identity_share(struct identity *identity);
void identity_drop(struct identity *identity);

bool identity_in_group(const struct identity *identity, uint32_t gid);
/* In that cgroup or below it. `path` has a slash at its start, and none at its end unless it is
 * "/". */
bool identity_in_cgroup(const struct identity *identity, const char *path);
bool identity_in_job(const struct identity *identity, uint64_t job);
unsigned identity_job_count(const struct identity *identity);
/* Whether the viewer may learn what that principal's processes do. */
static inline bool identity_may_see(const struct identity *viewer, uint32_t principal) {
    return viewer->is_admin || viewer->principal == principal;
}

/* The identity's domain, which may outlast it, for domain_drop(). */
struct domain domain_share(const struct identity *identity);
void domain_drop(struct domain domain);

static inline bool identity_in_domain(const struct identity *identity, struct domain domain) {
    return identity->uid == domain.uid && identity->pid_namespace == domain.pid_namespace;
}
