/* Runs a trace against a pool, through the public API, with real threads and streams. Operations
 * run one at a time in the trace's order, so a replay is repeatable. Blocks are never touched. */
#pragma once

#include "client/ctl/command.h"
#include "client/ctl/json_output.h"
#include "client/ctl/replay/trace.h"
#include "client/ctl/terminal.h"

/* Trace threads beyond this many share real ones. */
enum { PLAYER_THREADS_MAX = 64 };

struct use {
    uint64_t requested, leased;
};

/* Since the player was opened. */
struct player_totals {
    char memory[32];
    uint64_t operations;
    uint64_t elapsed_ns; /* in the library's calls; handing over between threads is left out */
    uint64_t leases, peak_leased;
    bool used_local_memory; /* some segments did not come from a daemon */
    int failure;            /* the negative errno value that ended the last run, or 0 */
    struct use now;
    struct use recent_peak; /* with --plot, of the last run alone */
};

struct player;

/* Those that return int return an exit_status. One thread makes all the calls. With
 * `needs_daemon`, the pool's default is daemon=require. */
int player_open(struct player **player, const struct trace *trace,
                const struct arguments *arguments, bool needs_daemon, struct error *error);
void player_close(struct player *player);

/* Runs the operations from `begin` up to `end`. After a failure it may go on from the one
 * that failed. */
int player_run(struct player *player, size_t begin, size_t end, struct progress *progress,
               struct error *error);

/* Frees the blocks that are still live, so that the trace can run again. */
int player_rewind(struct player *player, struct error *error);

struct player_totals player_totals(const struct player *player);
double player_ns_per_operation(const struct player_totals *totals);
/* Adds the totals to `object`, like json_with(). */
json_t *json_with_totals(json_t *object, const struct player_totals *totals);
