/* Jobs whose GPU memory is not counted. */
#include <stdio.h>
#include <string.h>

#include "client/ctl/doctor/doctor.h"
#include "client/ctl/run/uncounted.h"

static void add_finding(const struct uncounted *process, void *context) {
    struct examination *exam = context;
    const char *fix = strstr(process->why, "; ");
    char subject[128];
    snprintf(subject, sizeof subject, "pid %d (%s)", process->pid, process->name);
    if (exam->count < FINDINGS_MAX)
        warn(find(exam, "jobs", subject, "its GPU memory is not counted: %.*s",
                  (int)(fix - process->why), process->why),
             "%s", fix + strlen("; "));
}

void check_jobs(struct examination *exam) {
    uncounted_find(0, add_finding, exam);
}
