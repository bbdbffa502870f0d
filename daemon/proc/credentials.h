/* Who is at the other end of a socket, from the kernel alone. */
#pragma once

#include <sys/types.h>

#include "common/options.h"
#include "daemon/broker/core/identity.h"

/* Whom the daemon serves, and who administers it. */
struct access {
    bool serves_all_users, has_admin_group;
    gid_t admin_group;
};

int access_init(struct access *access, const struct options *options, struct error *error);
bool access_admits(const struct access *access, const struct identity *identity);

/* Reads the peer's identity, and opens a pidfd for it unless the kernel has none, which gives -1.
 * Returns 0 or a negative errno value. */
int credentials_read(int socket, const struct access *access, struct identity **identity,
                     int *pidfd);
