/* gpucachectl replay, of one trace */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/ctl/replay/gauge.h"
#include "client/ctl/replay/plot.h"
#include "common/bytes.h"
#include "common/text.h"

struct pass {
    uint64_t leases;
    double ns_per_operation;
};

struct replay {
    const struct job *job;
    struct player_totals totals;
    struct pass *passes;
    unsigned pass_count;
    struct timeline *timeline; /* NULL without --plot */
    struct gauge gauge;
};

static int run_pass(struct replay *replay, struct player *player, struct progress *progress,
                    struct error *error) {
    const size_t count = replay->job->trace.count;
    if (!replay->timeline)
        return player_run(player, 0, count, progress, error);
    int status = STATUS_OK;
    for (size_t begin = 0, end; begin < count && status == STATUS_OK; begin = end) {
        end = min_u64(count, begin + timeline_room(replay->timeline));
        const struct player_totals before = player_totals(player);
        status = player_run(player, begin, end, progress, error);
        const struct player_totals after = player_totals(player);
        gauge_follow(&replay->gauge, getpid(), &before, &after);
        const struct use use = timeline_use_of(&before, &after);
        timeline_add(replay->timeline, after.operations - before.operations, &use,
                     replay->gauge.recent_peak);
    }
    return status;
}

static int run_passes(struct replay *replay, struct player *player, struct error *error) {
    const size_t count = replay->job->trace.count;
    struct progress progress = progress_start(replay->job->name, count * replay->pass_count);
    for (unsigned i = 0; i < replay->pass_count; i++) {
        int status = run_pass(replay, player, &progress, error);
        const struct player_totals before = replay->totals;
        replay->totals = player_totals(player);
        if (status == STATUS_OK)
            status = player_rewind(player, error);
        if (status != STATUS_OK && i > 0)
            error_prefix(error, status, "pass %u, ", i + 1);
        if (status != STATUS_OK)
            return error_prefix(error, status, "%s: ", job_source(replay->job));
        replay->passes[i] = (struct pass){
            .leases = replay->totals.leases - before.leases,
            .ns_per_operation =
                (double)(replay->totals.elapsed_ns - before.elapsed_ns) / (double)count,
        };
    }
    return STATUS_OK;
}

static json_t *to_json(const struct replay *replay) {
    json_t *passes = json_array();
    for (const struct pass *pass = replay->passes; pass < replay->passes + replay->pass_count;
         pass++) {
        json_t *json = json_with_count(json_object(), "leases", pass->leases);
        json = json_with(json, "ns_per_operation", json_real(pass->ns_per_operation));
        passes = json_with_item(passes, json);
    }
    return json_with(json_with_totals(job_to_json(replay->job), &replay->totals), "passes", passes);
}

static void print_report(const struct replay *replay) {
    const struct trace *trace = &replay->job->trace;
    const struct player_totals *totals = &replay->totals;
    printf("%s%s on %s%s%s\n", style(stdout, STYLE_BOLD), CLEAN(replay->job->name),
           CLEAN(totals->memory), style(stdout, STYLE_PLAIN),
           totals->used_local_memory ? ", without a daemon" : "");
    printf("  operations   %zu (threads: %u, streams: %u)\n", trace->count, trace->thread_count,
           trace->stream_count);
    printf("  peak use     %s\n", BYTES(trace->peak_bytes));
    printf("  peak leased  %s", BYTES(totals->peak_leased));
    if (trace->peak_bytes > 0)
        printf(" (%.2f times the use)", (double)totals->peak_leased / (double)trace->peak_bytes);
    putchar('\n');
    for (unsigned i = 0; i < replay->pass_count; i++)
        printf("  pass %-7u %" PRIu64 " lease%s, %.0f ns per operation\n", i + 1,
               replay->passes[i].leases, replay->passes[i].leases == 1 ? "" : "s",
               replay->passes[i].ns_per_operation);
}

static int play(struct replay *replay, const struct workload *workload,
                const struct arguments *arguments, struct error *error) {
    /* Whoever names a socket wants that daemon measured, not a quiet fall back to local memory. */
    struct player *player;
    int status =
        player_open(&player, &replay->job->trace, arguments, arguments->socket != NULL, error);
    if (status != STATUS_OK)
        return status;
    if (replay->timeline) {
        const struct player_totals totals = player_totals(player);
        gauge_start(&replay->gauge, arguments->socket, getpid(), &totals);
    }
    status = run_passes(replay, player, error);
    progress_erase();
    player_close(player);
    if (!replay->timeline)
        return status;
    const struct plot plot = {workload, replay->timeline, &replay->gauge, replay->totals.memory,
                              .status = status};
    return plot_write(&plot, arguments->plot, error);
}

static int replay_job(const struct workload *workload, const struct arguments *arguments,
                      struct error *error) {
    struct replay replay = {.job = &workload->jobs[0],
                            .pass_count = arguments->passes ? arguments->passes : 1};
    replay.passes = calloc(replay.pass_count, sizeof *replay.passes);
    if (arguments->plot)
        replay.timeline = timeline_new(1, workload->operations * replay.pass_count);
    int status = STATUS_FAILED;
    if (replay.passes && (replay.timeline || !arguments->plot))
        status = play(&replay, workload, arguments, error);
    else
        error_set(error, status, "no host memory for the replay");
    if (status == STATUS_OK && arguments->json)
        status = json_print(to_json(&replay), error);
    else if (status == STATUS_OK)
        print_report(&replay);
    free(replay.timeline);
    free(replay.passes);
    return status;
}

int command_replay(const struct arguments *arguments, struct error *error) {
    struct workload workload;
    int status = plot_check_path(arguments->plot, error);
    if (status == STATUS_OK)
        status = workload_load(&workload, arguments, error);
    if (status != STATUS_OK)
        return status;
    status = replay_job(&workload, arguments, error);
    workload_clear(&workload);
    return status;
}
