/* Who a process that a test starts is: its user, its groups and its PID namespace. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* These need no account. Each user's primary group has the user's number. */
enum { ALICE = 61001, BOB, CAROL, TEAM_GROUP = 61100, SANDBOX_GROUP };

/* All zeros is the test's own. Any other needs root. */
struct role {
    uid_t uid;
    gid_t group;           /* 0, or one more that the user is in */
    bool has_own_pids;     /* it is pid 1 of a new namespace */
    void (*prepare)(void); /* NULL, or called in the new process */
};
#define AS(...) ((struct role){.uid = __VA_ARGS__})

/* Whether this process may start others as other users, and in new PID namespaces. */
bool role_can_change_user(void);
bool role_can_change_pids(void);

/* Like fork(). The role's user is given the use of the current folder. */
pid_t role_fork(struct role role);
/* In the child: takes on the role and runs `program`, whose own libraries are in `libraries`. */
_Noreturn void role_exec(struct role role, const char *program, const char *libraries,
                         const char *const *argv);
