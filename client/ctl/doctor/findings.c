#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ctl/child.h"
#include "client/ctl/doctor/doctor.h"
#include "common/clock.h"

enum { APART_SECONDS = 60, POLL_US = 2000 };

__attribute__((format(printf, 2, 0))) static void
format_clean(struct error *out, const char *format, va_list arguments) {
    struct error raw;
    vsnprintf(raw.text, sizeof raw.text, format, arguments);
    text_clean(out->text, sizeof out->text, raw.text);
}

struct finding *find(struct examination *exam, const char *check, const char *subject,
                     const char *format, ...) {
    struct finding *finding =
        &exam->findings[exam->count < FINDINGS_MAX ? exam->count++ : FINDINGS_MAX - 1];
    *finding = (struct finding){.check = check, .subject = text_cleaned(subject)};
    va_list arguments;
    va_start(arguments, format);
    format_clean(&finding->text, format, arguments);
    va_end(arguments);
    return finding;
}

void skip(struct finding *finding) {
    finding->verdict = VERDICT_SKIPPED;
}

void warn(struct finding *finding, const char *fix, ...) {
    finding->verdict = VERDICT_WARNING;
    va_list arguments;
    va_start(arguments, fix);
    format_clean(&finding->fix, fix, arguments);
    va_end(arguments);
}

void fail(struct finding *finding, enum exit_status status, const char *fix, ...) {
    finding->verdict = VERDICT_FAILED;
    finding->status = status;
    va_list arguments;
    va_start(arguments, fix);
    format_clean(&finding->fix, fix, arguments);
    va_end(arguments);
}

/* One that is stuck in the driver may not even die, so it is not waited for then. */
static bool ends_in_time(pid_t child, int *status) {
    const uint64_t deadline_ms = clock_ms() + APART_SECONDS * 1000ULL;
    while (waitpid(child, status, WNOHANG) == 0) {
        if (clock_ms() >= deadline_ms) {
            kill(child, SIGKILL);
            return false;
        }
        sleep_us(POLL_US);
    }
    return true;
}

void run_apart(struct examination *exam, const char *name, const char *subject,
               void (*check)(struct examination *exam, const void *context), const void *context) {
    static const char ask_the_driver[] =
        "see whether nvidia-smi works, and look for \"Xid\" in the kernel's log (dmesg)";
    struct error why;
    const pid_t child = child_fork(&why);
    if (child == 0) {
        check(exam, context);
        exit(EXIT_SUCCESS);
    }
    int status = 0;
    if (child < 0)
        fail(find(exam, name, subject, "%s", why.text), STATUS_FAILED,
             "raise the limit on processes (ulimit -u)");
    else if (!ends_in_time(child, &status))
        fail(find(exam, name, subject, "no result after %d s", APART_SECONDS), STATUS_FAILED,
             ask_the_driver);
    else if (status != 0)
        fail(find(exam, name, subject, "the check has crashed: %s",
                  WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it called exit()"),
             STATUS_FAILED, ask_the_driver);
}
