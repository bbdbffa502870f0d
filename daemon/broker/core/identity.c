#include "daemon/broker/core/identity.h"

#include <stdlib.h>
#include <string.h>

struct identity *identity_new(uint32_t uid, uint32_t gid, const uint32_t *groups,
                              size_t group_count, const char *cgroup) {
    const size_t group_bytes = group_count * sizeof *groups, path_bytes = strlen(cgroup) + 1;
    struct identity *identity = malloc(sizeof *identity + group_bytes + path_bytes);
    if (!identity)
        return NULL;
    *identity = (struct identity){
        .references = 1, .uid = uid, .principal = uid, .gid = gid, .group_count = group_count};
    if (group_count)
        memcpy(identity->groups, groups, group_bytes);
    identity->cgroup = memcpy(identity->groups + group_count, cgroup, path_bytes);
    return identity;
}

struct identity *identity_share(struct identity *identity) {
    identity->references++;
    return identity;
}

static void unpin(struct namespace_pin *pin) {
    if (pin && --pin->references == 0)
        pin->release(pin);
}

void identity_drop(struct identity *identity) {
    if (!identity || --identity->references > 0)
        return;
    unpin(identity->pin);
    free(identity);
}

struct domain domain_share(const struct identity *identity) {
    if (identity->pin)
        identity->pin->references++;
    return (struct domain){identity->uid, identity->pid_namespace, identity->pin};
}

void domain_drop(struct domain domain) {
    unpin(domain.pin);
}

bool identity_in_group(const struct identity *identity, uint32_t gid) {
    for (size_t i = 0; i < identity->group_count; i++)
        if (identity->groups[i] == gid)
            return true;
    return identity->gid == gid;
}

bool identity_in_cgroup(const struct identity *identity, const char *path) {
    const size_t length = path[1] ? strlen(path) : 0;
    return strncmp(identity->cgroup, path, length) == 0 &&
           (identity->cgroup[length] == '\0' || identity->cgroup[length] == '/');
}

bool identity_in_job(const struct identity *identity, uint64_t job) {
    for (size_t i = 0; i < WIRE_JOBS_MAX; i++)
        if (identity->jobs[i] == job)
            return true;
    return false;
}

unsigned identity_job_count(const struct identity *identity) {
    unsigned count = 0;
    for (size_t i = 0; i < WIRE_JOBS_MAX; i++)
        count += identity->jobs[i] != 0;
    return count;
}
