/* The books of limits and reservations; quota/quota.h has their rules. */
#pragma once

#include "common/list.h"
#include "common/map.h"
#include "daemon/broker/core/identity.h"

struct account;
struct broker;

/* From narrow to wide. */
enum quota_kind { QUOTA_JOB, QUOTA_CLIENT, QUOTA_USER, QUOTA_CGROUP, QUOTA_GROUP, QUOTA_KINDS };

#define LIMIT_NONE UINT64_MAX

enum { PRIORITY_UNSET = INT32_MIN };

/* Figures are kept in columns: one for each memory, one for all GPUs together, and then as many
 * again for the forecast. This is a quota's in one column. */
struct allowance {
    uint64_t limit; /* with LIMIT_NONE, a client or a user has the default of its kind */
    uint64_t reserve;
    uint64_t used;
    uint64_t asleep; /* counts against the limit beside `used`, so that a wake always may */
    uint64_t drawn;  /* the part of `used` that comes out of `reserve` */
    uint64_t scratch;
    bool outranks_file;       /* an administrator has set it, so a reload leaves it */
    struct account *credited; /* of a job: the member that may use the rest with no daemon */
};

struct payer {
    struct broker *broker;
    struct identity *identity;
    struct list link; /* in broker->payers */
    struct list memberships;
    struct quota *user; /* its user's, which every payer has */
    struct quota *job;  /* whose unused reservation this pays for, or NULL */
    bool is_client;
    uint64_t *used, *asleep; /* in each column */
    uint64_t ticket;         /* see schedule/passing.h */
};

struct membership {
    struct quota *quota;
    struct payer *payer;
    struct list quota_link, payer_link;
};

/* A client's lasts as long as the client, and a job's as long as a process of the job. The others
 * last while they set anything, and a user's also while it has a member. */
struct quota {
    struct broker *broker;
    enum quota_kind kind;
    uint64_t id;            /* a pid, a uid, a gid, or a job's number */
    char *path;             /* of a cgroup */
    uint64_t serial;        /* of two jobs that are nested equally deep, the younger is the inner */
    uint64_t record_key;    /* of a job, in the roster; or 0 */
    struct list link;       /* in broker->quotas */
    struct list open_link;  /* in broker->open_quotas, if it is a job's, a group's or a cgroup's */
    struct map_entry entry; /* in broker->users, if it is a user's */
    struct list members;
    struct payer payer;   /* of a job */
    struct client *owner; /* of a job, while connected */
    /* Of a user: what takes descriptors in the daemon. */
    unsigned segment_count, buffer_count, job_count;
    uint64_t ticket;                /* of a client or a job; see schedule/passing.h */
    int32_t priority, max_priority; /* or PRIORITY_UNSET */
    struct allowance allowances[];
};
