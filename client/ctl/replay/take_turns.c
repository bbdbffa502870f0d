/* gpucachectl replay --take-turns */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/replay/gauge.h"
#include "client/ctl/replay/plot.h"
#include "client/ctl/replay/worker.h"
#include "common/bytes.h"
#include "common/text.h"

enum { COMPARISON_CELLS = 24 };

struct run {
    struct workload workload;
    struct worker workers[TURN_TRACES_MAX];
    size_t started;
    struct player_totals totals;
    struct gauge gauge;
    struct timeline *timeline;
    bool is_plotted;
};

static int sample(struct run *run, const struct worker *active, const struct player_totals *before,
                  struct error *error) {
    gauge_follow(&run->gauge, active->pid, before, &active->totals);
    struct use uses[TURN_TRACES_MAX];
    for (size_t i = 0; i < run->started; i++) {
        struct worker *worker = &run->workers[i];
        if (run->is_plotted && worker != active && worker->totals.now.leased > 0 &&
            worker_refresh(worker, error) != STATUS_OK)
            return STATUS_FAILED;
        uses[i] = worker == active ? timeline_use_of(before, &worker->totals) : worker->totals.now;
    }
    timeline_add(run->timeline, active->totals.operations - before->operations, uses,
                 run->gauge.recent_peak);
    return STATUS_OK;
}

static int run_turn(struct run *run, struct worker *worker, const struct turn *turn,
                    struct progress *progress, struct error *error) {
    int status = STATUS_OK;
    for (size_t begin = turn->begin, end; begin < turn->end && status == STATUS_OK; begin = end) {
        end = min_u64(turn->end, begin + timeline_room(run->timeline));
        const struct player_totals before = worker->totals;
        status = worker_run(worker, begin, end, progress, error);
        progress->done += end - begin;
        if (sample(run, worker, &before, error) != STATUS_OK)
            status = STATUS_FAILED;
    }
    return status;
}

static int run_turns(struct run *run, struct error *error) {
    struct progress progress = {.total = run->workload.operations};
    int status = STATUS_OK;
    for (size_t round = 0; round < TURN_COUNT; round++)
        for (size_t i = 0; i < run->started && status == STATUS_OK; i++)
            status = run_turn(run, &run->workers[i], &run->workload.turns[i].turn[round], &progress,
                              error);
    progress_erase();
    return status;
}

static void add_up(struct run *run) {
    struct player_totals *sum = &run->totals;
    memcpy(sum->memory, run->workers[0].totals.memory, sizeof sum->memory);
    for (size_t i = 0; i < run->started; i++) {
        const struct player_totals *totals = &run->workers[i].totals;
        sum->operations += totals->operations;
        sum->elapsed_ns += totals->elapsed_ns;
        sum->leases += totals->leases;
        sum->peak_leased = max_u64(sum->peak_leased, totals->peak_leased);
        sum->used_local_memory |= totals->used_local_memory;
    }
}

static int run_workers(struct run *run, const struct arguments *arguments, struct error *error) {
    int status = STATUS_OK;
    for (; run->started < run->workload.count && status == STATUS_OK; run->started++)
        status = worker_start(run->workers, run->started, &run->workload.jobs[run->started],
                              arguments, error);
    if (status != STATUS_OK)
        return workers_stop(run->workers, run->started, status, error);

    gauge_start(&run->gauge, arguments->socket, run->workers[0].pid, &run->workers[0].totals);
    status = run_turns(run, error);
    add_up(run);
    status = workers_stop(run->workers, run->started, status, error);
    const struct plot plot = {&run->workload, run->timeline, &run->gauge, run->totals.memory,
                              .status = status};
    return run->is_plotted ? plot_write(&plot, arguments->plot, error) : status;
}

static json_t *to_json(const struct run *run) {
    json_t *json = json_with_totals(workload_to_json(&run->workload), &run->totals);
    json = json_with_count(json, "capacity", run->gauge.capacity);
    json = json_with_count(json, "peak_reserved", run->gauge.peak);
    json_t *traces = json_array();
    for (const struct worker *worker = run->workers; worker < run->workers + run->started; worker++)
        traces =
            json_with_item(traces, json_with_totals(job_to_json(worker->job), &worker->totals));
    return json_with(json, "traces", traces);
}

static void print_comparison(const struct run *run, const char *label, uint64_t bytes) {
    const uint64_t use = run->workload.joint_peak;
    printf("  %-26s %10s  ", label, BYTES(bytes));
    bar_print(stdout, (const uint64_t[SHADE_FREE]){use, excess(bytes, use)},
              max_u64(run->workload.sum_of_peaks, run->gauge.peak), COMPARISON_CELLS);
    if (use > 0)
        printf("  %.2fx", (double)bytes / (double)use);
    putchar('\n');
}

static void print_report(const struct run *run) {
    printf("%s%10s %10s %12s %7s %6s  %s%s\n", style(stdout, STYLE_BOLD), "OPERATIONS", "PEAK USE",
           "PEAK LEASED", "LEASES", "NS/OP", "TRACE", style(stdout, STYLE_PLAIN));
    for (const struct worker *worker = run->workers; worker < run->workers + run->started; worker++)
        printf("%10" PRIu64 " %10s %12s %7" PRIu64 " %6.0f  %s\n", worker->totals.operations,
               BYTES(worker->job->trace.peak_bytes), BYTES(worker->totals.peak_leased),
               worker->totals.leases, player_ns_per_operation(&worker->totals),
               CLEAN(worker->job->name));

    printf("\n%sTaking turns on %s%s", style(stdout, STYLE_BOLD), CLEAN(run->totals.memory),
           style(stdout, STYLE_PLAIN));
    if (run->totals.used_local_memory)
        puts(", without a daemon");
    else
        printf(", whose capacity is %s\n", BYTES(run->gauge.capacity));
    print_comparison(run, "in use at the joint peak", run->workload.joint_peak);
    if (!run->totals.used_local_memory)
        print_comparison(run, "shared: the daemon's peak", run->gauge.peak);
    print_comparison(run, "perfect private caches", run->workload.sum_of_peaks);
}

int command_take_turns(const struct arguments *arguments, struct error *error) {
    struct run run = {.is_plotted = arguments->plot != NULL};
    int status = plot_check_path(arguments->plot, error);
    if (status == STATUS_OK)
        status = workload_load(&run.workload, arguments, error);
    if (status != STATUS_OK)
        return status;
    run.timeline = timeline_new(run.workload.count, run.workload.operations);
    status = run.timeline ? run_workers(&run, arguments, error)
                          : error_set(error, STATUS_FAILED, "no host memory for the replay");
    if (status == STATUS_OK && arguments->json)
        status = json_print(to_json(&run), error);
    else if (status == STATUS_OK)
        print_report(&run);
    free(run.timeline);
    workload_clear(&run.workload);
    return status;
}
