#include "client/ctl/replay/workload.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/replay/rmm_log.h"
#include "common/log.h"

static const struct {
    const char *key, *warning;
} oddities[ODDITY_COUNT] = {
    [ODDITY_FAILED_ALLOCATION] = {"failed_allocations",
                                  "skipped an allocation that failed when it was recorded"},
    [ODDITY_UNKNOWN_FREE] = {"unknown_frees", "skipped a free of a pointer that is not live; did "
                                              "the log start after the program?"},
    [ODDITY_MISSING_FREE] = {"missing_frees", "a live pointer is allocated again, so its earlier "
                                              "block is freed here"},
    [ODDITY_WRONG_SIZE] = {"wrong_size_frees",
                           "a free's size differs from its allocation's, which is used"},
    [ODDITY_CUT_LINE] = {"cut_lines", "skipped the last line, which is cut short"},
};

static bool is_stdin(const char *path) {
    return strcmp(path, "-") == 0;
}

const char *job_source(const struct job *job) {
    return is_stdin(job->path) ? "standard input" : job->path;
}

static void strip_suffix(char *name, const char *suffix) {
    char *dot = strrchr(name, '.');
    if (dot && dot != name && strcasecmp(dot, suffix) == 0)
        *dot = '\0';
}

static void warn_of_oddities(const struct job *job) {
    for (size_t i = 0; i < ODDITY_COUNT; i++) {
        const uint32_t count = job->trace.oddities[i].count;
        char others[48] = "";
        if (count > 1)
            snprintf(others, sizeof others, " and %u more", count - 1);
        if (count > 0)
            log_warning("%s: line %u%s: %s", job_source(job), job->trace.oddities[i].first_line,
                        others, oddities[i].warning);
    }
}

static int job_load(struct job *job, struct error *error) {
    const bool piped = is_stdin(job->path);
    snprintf(job->name, sizeof job->name, "%s", piped ? "stdin" : basename(job->path));
    strip_suffix(job->name, ".xz");
    strip_suffix(job->name, ".csv");

    FILE *file = piped ? stdin : fopen(job->path, "rbe");
    if (!file)
        return error_set(error, STATUS_BAD_INPUT, "%s: cannot open it: %s", job->path,
                         strerror(errno));
    const int r = rmm_log_read(&job->trace, file, error);
    if (!piped)
        fclose(file);
    if (r < 0)
        return error_prefix(error, r == -ENOMEM ? STATUS_FAILED : STATUS_BAD_INPUT,
                            "%s: ", job_source(job));
    warn_of_oddities(job);
    return STATUS_OK;
}

static int by_file_name(const void *left, const void *right) {
    const struct job *a = left, *b = right;
    const int order = strcmp(basename(a->path), basename(b->path));
    return order ? order : strcmp(a->path, b->path);
}

int workload_load(struct workload *workload, const struct arguments *arguments,
                  struct error *error) {
    *workload = (struct workload){.count = arguments->operand_count};
    size_t piped = 0;
    for (size_t i = 0; i < workload->count; i++) {
        workload->jobs[i].path = arguments->operands[i];
        piped += is_stdin(arguments->operands[i]);
    }
    if (piped > 1)
        return error_set(error, STATUS_USAGE, "standard input can be only one of the files");
    qsort(workload->jobs, workload->count, sizeof *workload->jobs, by_file_name);

    for (size_t i = 0; i < workload->count; i++) {
        struct job *job = &workload->jobs[i];
        const int status = job_load(job, error);
        if (status != STATUS_OK) {
            workload_clear(workload);
            return status;
        }
        workload->turns[i] = turns_cut(&job->trace);
        workload->operations += job->trace.count;
        workload->sum_of_peaks += job->trace.peak_bytes;
    }
    workload->joint_peak = turns_joint_peak(workload->turns, workload->count);
    return STATUS_OK;
}

void workload_clear(struct workload *workload) {
    for (size_t i = 0; i < workload->count; i++)
        trace_clear(&workload->jobs[i].trace);
}

json_t *job_to_json(const struct job *job) {
    const struct trace *trace = &job->trace;
    json_t *json = json_with(json_object(), "name", json_from_text(job->name));
    json = json_with(json, "file", json_from_text(job->path));
    json = json_with_count(json, "operations", trace->count);
    json = json_with_count(json, "threads", trace->thread_count);
    json = json_with_count(json, "streams", trace->stream_count);
    json = json_with_count(json, "peak_requested", trace->peak_bytes);
    json = json_with_count(json, "blocks_left", trace->blocks_left);
    for (size_t i = 0; i < ODDITY_COUNT; i++)
        json = json_with_count(json, oddities[i].key, trace->oddities[i].count);
    return json;
}

json_t *workload_to_json(const struct workload *workload) {
    json_t *json = json_with_count(json_object(), "operations", workload->operations);
    json = json_with_count(json, "peak_requested", workload->joint_peak);
    return json_with_count(json, "sum_of_peaks", workload->sum_of_peaks);
}

json_t *workload_traces_to_json(const struct workload *workload) {
    json_t *traces = json_array();
    for (size_t i = 0; i < workload->count; i++)
        traces = json_with_item(traces, job_to_json(&workload->jobs[i]));
    return traces;
}
