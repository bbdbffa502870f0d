/* gpucachectl replay --take-turns */
#include <inttypes.h>
#include <string.h>

#include "client/ctl/control.h"
#include "client/ctl/replay/worker.h"
#include "common/bytes.h"
#include "common/text.h"

enum { COMPARISON_CELLS = 24 };

struct run {
    struct workload workload;
    struct worker workers[TURN_TRACES_MAX];
    size_t started;
    struct player_totals totals;
    uint64_t capacity, peak_reserved; /* the daemon's */
};

static int run_turns(struct run *run, struct error *error) {
    struct progress progress = {.total = run->workload.operations};
    int status = STATUS_OK;
    for (size_t round = 0; round < TURN_COUNT; round++) {
        for (size_t i = 0; i < run->started && status == STATUS_OK; i++) {
            const struct turn *turn = &run->workload.turns[i].turn[round];
            status = worker_run(&run->workers[i], turn, &progress, error);
            progress.done += turn->end - turn->begin;
        }
    }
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

/* The daemon may number the GPUs otherwise than we do, so see where it lists our workers. */
static const char *memory_name_in(const Wire__Stats *stats, const struct run *run) {
    for (size_t i = 0; i < stats->n_clients; i++)
        for (size_t j = 0; j < run->started; j++)
            if (stats->clients[i]->pid == (uint32_t)run->workers[j].pid)
                return stats->clients[i]->memory;
    return run->totals.memory;
}

static int ask_daemon(struct run *run, const char *socket, struct error *error) {
    Wire__Message *answer;
    const int status = control_get_stats(socket, &answer, error);
    if (status != STATUS_OK)
        return status;
    const Wire__Stats *stats = answer->stats;
    const char *name = memory_name_in(stats, run);
    for (size_t i = 0; i < stats->n_memories; i++) {
        if (strcasecmp(stats->memories[i]->name, name) == 0) {
            run->capacity = stats->memories[i]->capacity;
            run->peak_reserved = stats->memories[i]->peak_reserved;
        }
    }
    wire_message_free(answer);
    return STATUS_OK;
}

static int run_workers(struct run *run, const struct arguments *arguments, struct error *error) {
    int status = STATUS_OK;
    for (; run->started < run->workload.count && status == STATUS_OK; run->started++)
        status = worker_start(run->workers, run->started, &run->workload.jobs[run->started],
                              arguments, error);
    if (status == STATUS_OK)
        status = run_turns(run, error);
    if (status == STATUS_OK) {
        add_up(run);
        if (!run->totals.used_local_memory)
            status = ask_daemon(run, arguments->socket, error);
    }
    for (size_t i = 0; i < run->started; i++) {
        struct error late;
        if (worker_stop(&run->workers[i], &late) != STATUS_OK && status == STATUS_OK)
            status = error_set(error, STATUS_FAILED, "%s", late.text);
    }
    return status;
}

static json_t *to_json(const struct run *run) {
    json_t *json = json_with_totals(workload_to_json(&run->workload), &run->totals);
    json = json_with_count(json, "capacity", run->capacity);
    json = json_with_count(json, "peak_reserved", run->peak_reserved);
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
              max_u64(run->workload.sum_of_peaks, run->peak_reserved), COMPARISON_CELLS);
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
        printf(", whose capacity is %s\n", BYTES(run->capacity));
    print_comparison(run, "in use at the joint peak", run->workload.joint_peak);
    if (!run->totals.used_local_memory)
        print_comparison(run, "shared: the daemon's peak", run->peak_reserved);
    print_comparison(run, "perfect private caches", run->workload.sum_of_peaks);
}

int command_take_turns(const struct arguments *arguments, struct error *error) {
    struct run run = {0};
    int status = workload_load(&run.workload, arguments, error);
    if (status != STATUS_OK)
        return status;
    status = run_workers(&run, arguments, error);
    if (status == STATUS_OK && arguments->json)
        status = json_print(to_json(&run), error);
    else if (status == STATUS_OK)
        print_report(&run);
    workload_clear(&run.workload);
    return status;
}
