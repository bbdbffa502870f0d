/* gpucachectl replay --fit */
#include <stdlib.h>
#include <string.h>

#include "client/ctl/replay/searchers.h"
#include "client/ctl/terminal.h"
#include "common/bytes.h"
#include "common/options.h"
#include "common/text.h"

enum { DEFAULT_PASSES = 3 };

/* In the order of the report: the slowest last. Under those two a large block's segment is its own
 * size whatever came before, so a later pass is like the first. */
static const struct {
    const char *name;
    enum policy policy;
    bool needs_one_pass;
} policies[] = {
    {"pool", POLICY_POOL, false}, {"paged", POLICY_PAGED, false}, {"linear", POLICY_LINEAR, false},
    {"bins", POLICY_BINS, false}, {"exact", POLICY_EXACT, true},  {"direct", POLICY_DIRECT, true},
};

struct fit {
    struct workload workload;
    struct search *searches;
    size_t count;
    bool wants_json, has_fit;
    json_t *json;
    size_t reported;
    /* Of the first policy, for jobs that sleep: the largest alone, and all of them. */
    struct {
        const char *policy;
        uint64_t largest, sum;
        size_t count;
    } alone;
};

static bool is_percentage(uint64_t amount) {
    return amount_bytes(amount, 0, 0) != amount_bytes(amount, BYTES_MAX, 0);
}

/* The policy is OPTION_AUTO unless the list names one. */
static int read_options(const char *list, struct options *options, struct error *error) {
    options_init(options);
    options->policy = OPTION_AUTO;
    if (options_parse(options, SCOPE_POOL, list, error) < 0)
        return STATUS_USAGE;
    if (is_percentage(options->initial_size) || is_percentage(options->grow_size) ||
        is_percentage(options->max_alloc))
        return error_set(error, STATUS_USAGE,
                         "--fit has no device yet to take a percentage of; give sizes in bytes");
    return STATUS_OK;
}

static void plan(struct fit *fit, const char *options, uint64_t only_policy, unsigned passes) {
    const struct workload *workload = &fit->workload;
    for (size_t i = 0; i < LENGTH(policies); i++) {
        if (only_policy != OPTION_AUTO && only_policy != policies[i].policy)
            continue;
        struct search search = {.workload = workload,
                                .count = workload->count,
                                .peak_bytes = workload->joint_peak,
                                .options = options,
                                .policy = policies[i].name,
                                .passes = passes};
        if (passes == 0)
            search.passes = policies[i].needs_one_pass ? 1 : DEFAULT_PASSES;
        if (workload->count > 1)
            fit->searches[fit->count++] = search;
        search.count = 1;
        for (; search.first < workload->count; search.first++) {
            search.peak_bytes = workload->jobs[search.first].trace.peak_bytes;
            fit->searches[fit->count++] = search;
        }
    }
}

static json_t *search_to_json(const struct search *search) {
    json_t *json = json_with(json_object(), "policy", json_string(search->policy));
    json = json_with(json, "trace",
                     search->count > 1 ? json_null() : json_integer((json_int_t)search->first));
    json = json_with_count(json, "peak_requested", search->peak_bytes);
    json = json_with_count(json, "passes", search->passes);
    const bool fits = search->smallest > 0;
    json = json_with(json, "smallest",
                     fits ? json_integer((json_int_t)search->smallest) : json_null());
    json = json_with(json, "recommended",
                     fits ? json_integer((json_int_t)search->recommended) : json_null());
    return json_with(json, "reason", fits ? json_null() : json_from_text(search->error.text));
}

struct size_text {
    char text[32];
};

/* Rounded up, so that what is printed can be typed as a capacity. */
static struct size_text size_format(uint64_t bytes) {
    struct size_text out;
    const uint64_t hundredths = (bytes * 100 + GIB - 1) / GIB;
    if (bytes < GIB)
        snprintf(out.text, sizeof out.text, "%u MiB", (unsigned)(bytes / MIB));
    else
        snprintf(out.text, sizeof out.text, "%.2f GiB", (double)hundredths / 100);
    return out;
}

static void print_search(const struct search *search) {
    char ratio[16] = "-";
    const bool fits = search->smallest > 0;
    if (fits && search->peak_bytes > 0)
        snprintf(ratio, sizeof ratio, "%.2fx",
                 (double)search->smallest / (double)search->peak_bytes);
    printf("%-7s %10s %11s %9s %12s  %s\n", search->policy, BYTES(search->peak_bytes),
           fits ? size_format(search->smallest).text : "none", ratio,
           fits ? size_format(search->recommended).text : "-",
           search->count > 1 ? "(all, taking turns)"
                             : CLEAN(search->workload->jobs[search->first].name));
    if (!fits) {
        char reason[sizeof search->error.text];
        text_clean(reason, sizeof reason, search->error.text);
        printf("        %s%s%s\n", style(stdout, STYLE_WARNING), reason,
               style(stdout, STYLE_PLAIN));
    }
}

static void note_alone(struct fit *fit, const struct search *search) {
    if (!fit->alone.policy)
        fit->alone.policy = search->policy;
    if (search->policy != fit->alone.policy || search->count > 1 || search->smallest == 0)
        return;
    fit->alone.largest = max_u64(fit->alone.largest, search->recommended);
    fit->alone.sum += search->recommended;
    fit->alone.count++;
}

static bool could_sleep(const struct fit *fit) {
    return fit->workload.count > 1 && fit->alone.count == fit->workload.count;
}

static json_t *sleep_to_json(const struct fit *fit) {
    if (!could_sleep(fit))
        return json_null();
    json_t *json = json_with(json_object(), "policy", json_string(fit->alone.policy));
    return json_with_count(json_with_count(json, "capacity", fit->alone.largest), "backup_capacity",
                           fit->alone.sum);
}

static void report(const struct search *search, void *context) {
    struct fit *fit = context;
    note_alone(fit, search);
    fit->has_fit |= search->smallest > 0 && search->count == fit->workload.count;
    if (fit->wants_json) {
        fit->json = json_with_item(fit->json, search_to_json(search));
        return;
    }
    if (fit->reported++ == 0)
        printf("%s%-7s %10s %11s %9s %12s  %s%s\n", style(stdout, STYLE_BOLD), "POLICY", "PEAK USE",
               "SMALLEST", "OVER USE", "RECOMMENDED", "TRACE", style(stdout, STYLE_PLAIN));
    else if (search->count > 1)
        putchar('\n');
    print_search(search);
    fflush(stdout);
}

static int finish(struct fit *fit, struct error *error) {
    if (fit->wants_json) {
        json_t *json = json_with(workload_to_json(&fit->workload), "traces",
                                 workload_traces_to_json(&fit->workload));
        json = json_with(json, "sleeping", sleep_to_json(fit));
        if (json_print(json_with(json, "fits", json_incref(fit->json)), error) != STATUS_OK)
            return STATUS_FAILED;
    } else {
        printf(
            "\nThese are values for the daemon's capacity, and each was run. Plan with the\n"
            "recommended one, %d%% more: a longer run may not fit the smallest. A GPU also needs\n"
            "the daemon's headroom (1 GiB), and a CUDA context for each process.\n",
            SEARCH_MARGIN_PERCENT);
        if (could_sleep(fit))
            printf("\nJobs that sleep (run --swap, or swap=on) need the capacity of the largest "
                   "alone,\n"
                   "%s, and a backup_capacity of at most all together, %s.\n",
                   size_format(fit->alone.largest).text, size_format(fit->alone.sum).text);
    }
    if (!fit->has_fit)
        return error_set(error, STATUS_OUT_OF_MEMORY, "no size will do with these options");
    return STATUS_OK;
}

int command_fit(const struct arguments *arguments, struct error *error) {
    const char *list = arguments->options ? arguments->options : "";
    struct fit fit = {.wants_json = arguments->json};
    struct options options;
    int status = read_options(list, &options, error);
    if (status == STATUS_OK)
        status = workload_load(&fit.workload, arguments, error);
    if (status != STATUS_OK)
        return status;

    fit.json = json_array();
    fit.searches = calloc(LENGTH(policies) * (fit.workload.count + 1), sizeof *fit.searches);
    if (fit.searches) {
        plan(&fit, list, options.policy, arguments->passes);
        status = searchers_run(fit.searches, fit.count, report, &fit, error);
    } else {
        status = error_set(error, STATUS_FAILED, "no host memory for the search");
    }
    if (status == STATUS_OK)
        status = finish(&fit, error);
    json_decref(fit.json);
    free(fit.searches);
    workload_clear(&fit.workload);
    return status;
}
