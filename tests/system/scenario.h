/* System tests: the real daemon and real client processes, on host memory and on cuda:0.
 *
 * The programs are the same for the simulator and for a GPU. Each scenario starts with no daemon,
 * in an empty sandbox. After it, every actor must exit with its blocks unchanged, the books must
 * balance, all memory must be back with the driver after the buffers are removed and a trim, the
 * daemon must stop cleanly, and the simulator must have seen no violation. */
#pragma once

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "common/macros.h"
#include "proto/dial.h"
#include "tests/support/ctl.h"
#include "tests/support/text.h"
#include "tests/system/cast.h"

enum place {
    HOST = 1,
    GPU = 2,       /* real or simulated */
    SIMULATOR = 4, /* for what needs its faults or counters, or would fill a GPU */
    /* Not places, but what a scenario needs there, and is skipped without: */
    USERS = 8,       /* processes of other users */
    NAMESPACES = 16, /* and in new PID namespaces */
};

struct scenario {
    const char *name;
    void (*run)(void);
    unsigned places;
};
#define SCENARIO(function, places)                                                                 \
    { #function, function, places }

/* Runs each in its places, as the tests NAME_on_host and NAME_on_gpu. */
int scenarios_run(const struct scenario *scenarios, size_t count, int argc, char **argv);
#define SCENARIOS_MAIN(scenarios)                                                                  \
    int main(int argc, char **argv) {                                                              \
        return scenarios_run(scenarios, LENGTH(scenarios), argc, argv);                            \
    }

/* "host" or "cuda:0". */
const char *memory_name(void);
bool on_gpu(void);
bool on_simulator(void);

/* Starts the daemon, with these settings over a capacity of 100 MiB, no headroom, no decay, and
 * timeouts that a busy machine does not reach. */
#define DAEMON(...) daemon_start((const char *const[]){__VA_ARGS__, NULL})
/* For a scenario that fills the cache by a trim or an exit. */
#define WARM "warm_cache=on"
void daemon_start(const char *const *settings);
/* For a scenario whose clients start the daemon: it becomes a child of the test, as of init, and
 * finds the simulator from its own current folder. */
void daemons_adopt(void);
/* For the daemons that this scenario starts from now on. */
void daemon_set_user(uid_t uid);
/* Ends the daemon with SIGTERM or SIGKILL, and checks its status. */
void daemon_end(int signal);
/* Once the actors have ended: removes the buffers, trims, and checks that no memory is left. */
void daemon_empty(void);
/* Ends the actors and the daemon with the checks above, so that a scenario can start another. */
void daemon_finish(void);

/* Starts an actor with a pool, which has these options over daemon=require and no decay. */
struct actor *actor_start(const char *options);
struct actor *actor_start_as(struct role role, const char *options);
/* Gives such a pool to an actor that was spawned. */
struct actor *actor_open(struct actor *actor, const char *options);

/* Opens a session as an operator's tool, or as a client that has not yet said what it kept. */
void daemon_dial(struct dial *dial, bool control);
/* Opens a session as a client that kept nothing. */
void daemon_join(struct dial *dial);
/* Asks as an operator, and ends the test unless the answer is of the expected kind. */
Wire__Message *daemon_ask(const Wire__Message *question, Wire__Message__BodyCase expected);
/* Returns once the daemon has handled all that was sent in this session. */
void daemon_ping(struct dial *dial);
/* How many it has open, once it has closed the sessions that have ended. */
unsigned daemon_descriptors(void);
/* The position of the scenario's memory, as messages name it. */
uint32_t memory_position(void);
/* Each call asks the daemon, checks that the books balance, and outdates the last one's result. */
const Wire__Stats *all_books(void);
const Wire__MemoryStats *books_of(const char *memory);
const Wire__MemoryStats *books(void);
/* All zeros if the daemon has no account of that process. */
const Wire__ClientStats *account_of(pid_t pid);

enum { POLL_US = 2000 };

/* Polls until the condition holds, and ends the test if it never does. */
#define AWAIT(condition)                                                                           \
    for (const uint64_t since_ms = clock_ms(); !(condition);)                                      \
    scenario_pause(since_ms, "never: " #condition, __FILE__, __LINE__)
/* For what must not happen yet: looks for a while, and ends the test if the condition fails. */
#define STAYS(condition)                                                                           \
    for (int look = 0; look < 25; look++, sleep_us(POLL_US))                                       \
    REQUIRE(condition)
void scenario_pause(uint64_t since_ms, const char *what, const char *file, unsigned line);
