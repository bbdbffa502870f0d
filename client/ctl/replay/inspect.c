/* gpucachectl inspect */
#include "client/ctl/replay/workload.h"
#include "client/ctl/terminal.h"
#include "common/bytes.h"
#include "common/text.h"

static json_t *to_json(const struct workload *workload) {
    return json_with(workload_to_json(workload), "traces", workload_traces_to_json(workload));
}

static void print_table(const struct workload *workload) {
    printf("%s%10s %8s %8s %11s  %s%s\n", style(stdout, STYLE_BOLD), "OPERATIONS", "THREADS",
           "STREAMS", "PEAK USE", "TRACE", style(stdout, STYLE_PLAIN));
    for (const struct job *job = workload->jobs; job < workload->jobs + workload->count; job++)
        printf("%10zu %8u %8u %11s  %s\n", job->trace.count, job->trace.thread_count,
               job->trace.stream_count, BYTES(job->trace.peak_bytes), CLEAN(job->name));
    if (workload->count > 1)
        printf("\nTaking turns they peak at %s together. Their own peaks add up to %s.\n",
               BYTES(workload->joint_peak), BYTES(workload->sum_of_peaks));
}

int command_inspect(const struct arguments *arguments, struct error *error) {
    struct workload workload;
    int status = workload_load(&workload, arguments, error);
    if (status != STATUS_OK)
        return status;
    if (arguments->json)
        status = json_print(to_json(&workload), error);
    else
        print_table(&workload);
    workload_clear(&workload);
    return status;
}
