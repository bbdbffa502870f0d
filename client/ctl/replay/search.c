/* A size that fits says nothing certain of a larger one, so there is no bisecting; and trying each
 * size in turn would take dozens of replays. Instead one replay scouts: it runs under a limit that
 * is raised a step at each refusal. From where that ends, sizes are tried on fresh daemons. */
#include "client/ctl/replay/search.h"

#include <stdlib.h>

#include "client/ctl/replay/private_daemon.h"
#include "client/ctl/replay/worker.h"
#include "common/bytes.h"

enum { STEP_PERCENT = 1, TRIALS_MAX = 40 };

struct trial {
    const struct search *search;
    struct private_daemon daemon;
    struct worker workers[TURN_TRACES_MAX];
    size_t started;
    uint64_t limit; /* the scout's; 0 in a trial of a capacity */
};

static uint64_t larger_by(uint64_t size, unsigned percent) {
    return min_u64(align_up(size + size * percent / 100 + 1, SEGMENT_UNIT), BYTES_MAX);
}

static int run_turn(struct trial *trial, struct worker *worker, const struct turn *turn,
                    struct error *error) {
    for (size_t next = turn->begin;;) {
        const uint64_t before = worker->totals.operations;
        int status = worker_run(worker, next, turn->end, &(struct progress){0}, error);
        if (worker->totals.failure != -EDQUOT || trial->limit == 0 || trial->limit == BYTES_MAX)
            return status;
        next += worker->totals.operations - before;
        trial->limit = larger_by(trial->limit, STEP_PERCENT);
        status = private_daemon_limit(&trial->daemon, trial->limit, error);
        if (status != STATUS_OK)
            return status;
    }
}

static int run_pass(struct trial *trial, struct error *error) {
    const struct turns *turns = &trial->search->workload->turns[trial->search->first];
    int status = STATUS_OK;
    for (size_t round = 0; round < TURN_COUNT; round++)
        for (size_t i = 0; i < trial->started && status == STATUS_OK; i++)
            status = run_turn(trial, &trial->workers[i], &turns[i].turn[round], error);
    for (size_t i = 0; i < trial->started && status == STATUS_OK; i++)
        status = worker_rewind(&trial->workers[i], error);
    return status;
}

static int start_workers(struct trial *trial, struct error *error) {
    const struct search *search = trial->search;
    /* Poison and guards would write to the blocks, and so take real memory. */
    char *options;
    if (asprintf(&options,
                 "%s,policy=%s,daemon=require,transport=auto,wait_ms=0,idle_ms=never,poison=off,"
                 "guard=off,trace=",
                 search->options, search->policy) < 0)
        return error_set(error, STATUS_FAILED, "no host memory for the pool's options");
    const struct arguments arguments = {
        .socket = trial->daemon.socket, .memory = "host", .options = options};
    const struct job *jobs = &search->workload->jobs[search->first];
    int status = STATUS_OK;
    for (; trial->started < search->count && status == STATUS_OK; trial->started++)
        status =
            worker_start(trial->workers, trial->started, &jobs[trial->started], &arguments, error);
    free(options);
    return status;
}

/* It starts from the peak use, or from what the pools took when they were opened. */
static int start_scouting(struct trial *trial, struct error *error) {
    uint64_t leased = 0;
    for (size_t i = 0; i < trial->started; i++)
        leased += trial->workers[i].totals.now.leased;
    trial->limit = align_up(max_u64(max_u64(leased, trial->search->peak_bytes), 1), SEGMENT_UNIT);
    return private_daemon_limit(&trial->daemon, trial->limit, error);
}

/* With a *size of 0 it scouts, and sets it. */
static int run_trial(struct search *search, const char *socket, uint64_t *size) {
    struct error *error = &search->error;
    struct trial trial = {.search = search};
    const bool is_scout = *size == 0;
    /* A limit does not bound the daemon's cache, each segment of which takes a descriptor. */
    int status = private_daemon_start(&trial.daemon, socket, is_scout ? BYTES_MAX : *size,
                                      is_scout ? search->peak_bytes / 8 : 0, error);
    if (status == STATUS_OK)
        status = start_workers(&trial, error);
    if (status == STATUS_OK && is_scout)
        status = start_scouting(&trial, error);
    for (unsigned pass = 0; pass < search->passes && status == STATUS_OK; pass++)
        status = run_pass(&trial, error);
    status = workers_stop(trial.workers, trial.started, status, error);
    private_daemon_stop(&trial.daemon);
    if (is_scout)
        *size = trial.limit;
    return status;
}

/* The scout was tighter than a real device all the way, which can cost it a step or two. Lowers
 * *size for as long as that fits. */
static int descend(struct search *search, const char *socket, uint64_t *size) {
    for (unsigned i = 0; i < TRIALS_MAX; i++) {
        uint64_t smaller = excess(*size, larger_by(*size, STEP_PERCENT) - *size);
        if (smaller == 0 || smaller < search->peak_bytes)
            break;
        const int status = run_trial(search, socket, &smaller);
        if (status != STATUS_OK)
            return status == STATUS_OUT_OF_MEMORY ? STATUS_OK : status;
        *size = search->smallest = smaller;
    }
    return STATUS_OK;
}

/* The first size from here on that fits, and with its margin fits too. */
static int climb(struct search *search, const char *socket, uint64_t size) {
    int status = STATUS_OUT_OF_MEMORY;
    for (unsigned i = 0; i < TRIALS_MAX && status == STATUS_OUT_OF_MEMORY; i++) {
        status = size == search->smallest ? STATUS_OK : run_trial(search, socket, &size);
        if (status == STATUS_OK) {
            search->smallest = size;
            search->recommended = size = larger_by(size, SEARCH_MARGIN_PERCENT);
            status = run_trial(search, socket, &size);
        }
        size = larger_by(size, STEP_PERCENT);
    }
    return status;
}

void search_run(struct search *search, const char *socket) {
    uint64_t size = 0;
    search->status = run_trial(search, socket, &size);
    if (search->status == STATUS_OK)
        search->status = descend(search, socket, &size);
    if (search->status == STATUS_OK)
        search->status = climb(search, socket, size);
    if (search->status == STATUS_OUT_OF_MEMORY) {
        search->smallest = search->recommended = 0;
        search->status = STATUS_OK;
    }
}
