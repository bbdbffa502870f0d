/* The daemon's side of a test, as an operator sees and sets it. */
#pragma once

#include "tests/api/fixture.h"
#include "tests/support/ctl.h"

/* Of memory_name(), and of this process in it. */
struct node {
    uint64_t reserved, leased, pending, cached, published, orphaned, waiters, buffers;
    uint64_t own_leased, own_idle;
    char transport[16];
    uint64_t asleep, copied_out, copied_in, backups;
    char awake_reason[128];
};
struct node node_now(void);

/* As gpucachectl limit --each-client --limit, and gpucachectl trim. */
void node_limit_clients(const char *limit);
void node_trim(void);
/* As gpucachectl sleep or wake, for this process. Returns its status. */
int node_set_asleep(bool is_asleep);

/* Makes another process take this much of memory_name(), as the buffer "rival". Returns its status.
 */
int rival_takes(uint64_t size);
