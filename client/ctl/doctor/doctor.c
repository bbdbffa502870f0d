/* gpucachectl doctor */
#include "client/ctl/doctor/doctor.h"

#include <signal.h>
#include <sys/mman.h>

#include "client/ctl/json_output.h"
#include "client/ctl/terminal.h"

enum { FIX_INDENT = 21 };

static const char *const verdict_names[] = {[VERDICT_OK] = "ok",
                                            [VERDICT_SKIPPED] = "skipped",
                                            [VERDICT_WARNING] = "warning",
                                            [VERDICT_FAILED] = "failed"};

static void print_finding(const struct finding *finding) {
    const enum style colour = finding->verdict == VERDICT_FAILED    ? STYLE_WARNING
                              : finding->verdict == VERDICT_WARNING ? STYLE_BOLD
                                                                    : STYLE_PLAIN;
    printf("%s%-7s%s %-12s %s%s%s", style(stdout, colour), verdict_names[finding->verdict],
           style(stdout, STYLE_PLAIN), finding->check, finding->subject.text,
           *finding->subject.text ? ": " : "", finding->text.text);
    if (*finding->fix.text)
        printf("\n%*sFix: %s", FIX_INDENT, "", finding->fix.text);
    putchar('\n');
}

static json_t *findings_to_json(const struct examination *exam, bool is_well) {
    json_t *checks = json_array();
    for (const struct finding *f = exam->findings; f < exam->findings + exam->count; f++)
        checks = json_with_item(
            checks, json_pack("{ss ss ss so so}", "check", f->check, "subject", f->subject.text,
                              "result", verdict_names[f->verdict], "detail",
                              json_from_text(f->text.text), "fix", json_from_text(f->fix.text)));
    return json_with(json_with(json_object(), "ok", json_boolean(is_well)), "checks", checks);
}

static int report(const struct examination *exam, bool is_json, struct error *error) {
    unsigned counts[LENGTH(verdict_names)] = {0};
    int status = STATUS_OK;
    for (const struct finding *f = exam->findings; f < exam->findings + exam->count; f++) {
        if (counts[f->verdict]++ == 0 && f->verdict == VERDICT_FAILED)
            status = (int)f->status;
        if (!is_json)
            print_finding(f);
    }
    if (!is_json)
        printf("\n%u failed, %u warning%s.\n", counts[VERDICT_FAILED], counts[VERDICT_WARNING],
               counts[VERDICT_WARNING] == 1 ? "" : "s");
    else if (json_print(findings_to_json(exam, status == STATUS_OK), error) != STATUS_OK)
        return STATUS_FAILED;
    return status;
}

int command_doctor(const struct arguments *arguments, struct error *error) {
    struct socket_paths paths;
    if (socket_paths_find(&paths, arguments->socket, error) < 0)
        return STATUS_USAGE;
    struct examination *exam =
        mmap(NULL, sizeof *exam, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (exam == MAP_FAILED)
        return error_set(error, STATUS_FAILED, "no host memory for the checks");
    signal(SIGCHLD, SIG_DFL); /* where it is ignored, no child's crash would be seen */

    struct dial dial;
    const bool has_daemon = check_sockets(exam, &paths, &dial);
    if (has_daemon)
        check_daemon(exam);
    check_process(exam);
    run_apart(exam, "driver", "", check_driver, NULL);
    check_memories(exam);
    check_jobs(exam);
    const int status = report(exam, arguments->json, error);
    if (has_daemon)
        dial_close(&dial);
    munmap(exam, sizeof *exam);
    return status;
}
