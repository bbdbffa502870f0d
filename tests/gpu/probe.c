/* gpucache-probe [NAME]...: runs the probes, and reports how this runtime compares with what the
 * simulator assumes. */
#include "tests/gpu/probe.h"

#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum { PROBE_TIMEOUT_MS = 60000, EXIT_USAGE = 2, EXIT_NO_GPU = 77 };
enum verdict { AGREES, DIFFERS, SKIPPED, BROKEN, VERDICT_COUNT, UNDECIDED };

struct message {
    enum verdict verdict;
    char text[200];
};

struct outcome {
    enum verdict verdict;
    char notes[4096];
};

static const struct probe *const tables[] = {
    context_probes, fence_probes,   import_probes, memory_probes, event_probes,
    capture_probes, process_probes, mps_probes,    driver_probes, vmm_probes,
    tenant_probes,  library_probes, sleep_probes};
static void (*running)(void);
static int report_fd = -1;

static void report(enum verdict verdict, const char *text) {
    struct message message = {.verdict = verdict};
    snprintf(message.text, sizeof message.text, "%s", text);
    PEER_SEND(report_fd, message);
}

void observe(const char *format, ...) {
    struct message message = {.verdict = UNDECIDED};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message.text, sizeof message.text, format, arguments);
    va_end(arguments);
    PEER_SEND(report_fd, message);
}

void conclude(bool agrees) {
    report(agrees ? AGREES : DIFFERS, "");
    _exit(EXIT_SUCCESS);
}

void skip(const char *why) {
    report(SKIPPED, why);
    _exit(EXIT_SUCCESS);
}

void must(int code, const char *call) {
    if (code == 0)
        return;
    observe("%s gave %d", call, code);
    report(BROKEN, "");
    _exit(EXIT_FAILURE);
}

static void enter_probe(int fd) {
    report_fd = fd;
    running();
}

static void note(struct outcome *outcome, const char *text) {
    const size_t used = strlen(outcome->notes);
    if (*text)
        snprintf(outcome->notes + used, sizeof outcome->notes - used, "         %s\n", text);
}

/* Returns false if the probe ran out of time. */
static bool collect(int fd, struct outcome *outcome) {
    const double deadline_us = now_us() + PROBE_TIMEOUT_MS * 1e3;
    while (outcome->verdict == UNDECIDED) {
        const int left_ms = (int)((deadline_us - now_us()) / 1e3);
        struct message message;
        if (left_ms <= 0 || poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, left_ms) <= 0)
            return false;
        if (recv(fd, &message, sizeof message, 0) != sizeof message)
            break;
        note(outcome, message.text);
        outcome->verdict = message.verdict;
    }
    return true;
}

/* Every process of a probe inherits its socket, so the end of that is the end of them all. */
static void await_end(int fd) {
    struct message message;
    while (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, KERNEL_MS_MAX) > 0 &&
           recv(fd, &message, sizeof message, 0) > 0) {
    }
}

static void run_isolated(void (*run)(void), struct outcome *outcome) {
    /* Probes misuse CUDA on purpose, so each gets a simulated node that no test looks at. */
    char folder[PATH_MAX] = "";
    if (cudasim()) {
        const char *temporary = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/probe-XXXXXX", temporary ? temporary : "/tmp");
        if (!mkdtemp(folder) || chmod(folder, 0777) < 0) {
            perror(folder);
            exit(EXIT_FAILURE);
        }
        setenv("CUDASIM_DIR", folder, 1);
        setenv("CUDASIM_DEVICES", "4096,4096", 0);
    }
    *outcome = (struct outcome){.verdict = UNDECIDED};
    running = run;
    const struct peer peer = peer_start(enter_probe);
    const bool in_time = collect(peer.fd, outcome);
    peer_kill(peer);
    await_end(peer.fd);
    const int status = peer_join(peer);
    if (outcome->verdict == UNDECIDED) {
        char text[64];
        snprintf(text, sizeof text, "ended with status %d and no verdict", status);
        note(outcome, in_time ? text : "timed out");
        outcome->verdict = BROKEN;
    }
    if (*folder)
        remove_folder(folder);
}

static void describe_runtime(void) {
    struct cudaDeviceProp device;
    int driver, runtime;
    const cudaError_t error = cudaGetDeviceProperties(&device, 0);
    if (error)
        skip(cudaGetErrorString(error));
    MUST(cudaDriverGetVersion(&driver));
    MUST(cudaRuntimeGetVersion(&runtime));
    observe("%s, %zu MiB, driver API %d, runtime %d", device.name, device.totalGlobalMem >> 20,
            driver, runtime);
    conclude(true);
}

/* NULL past the last. */
static const struct probe *probe_at(size_t index) {
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        for (const struct probe *probe = tables[i]; probe->name; probe++)
            if (index-- == 0)
                return probe;
    return NULL;
}

static int times_named(const struct probe *probe, int argc, char **argv) {
    int count = 0;
    for (int i = 1; i < argc; i++)
        count += strcmp(argv[i], probe->name) == 0;
    return count;
}

static bool check_arguments(int argc, char **argv) {
    int known = 0;
    for (size_t i = 0; probe_at(i); i++)
        known += times_named(probe_at(i), argc, argv);
    if (known == argc - 1)
        return true;
    fprintf(stderr, "usage: gpucache-probe [NAME]...\nThe probes are:\n");
    for (size_t i = 0; probe_at(i); i++)
        fprintf(stderr, "  %-24s %s%s\n", probe_at(i)->name,
                probe_at(i)->is_vital ? "(vital) " : "", probe_at(i)->assumption);
    return false;
}

int main(int argc, char **argv) {
    static const char *const words[VERDICT_COUNT] = {"AGREES", "DIFFERS", "SKIPPED", "BROKEN"};
    if (!check_arguments(argc, argv))
        return EXIT_USAGE;
    struct outcome outcome;
    run_isolated(describe_runtime, &outcome);
    if (outcome.verdict != AGREES) {
        printf("There is no GPU to probe:\n%s", outcome.notes);
        return outcome.verdict == SKIPPED ? EXIT_NO_GPU : EXIT_FAILURE;
    }
    printf("Probing %s:\n%s\n", cudasim() ? "the simulator, not a GPU" : "a real GPU",
           outcome.notes);

    unsigned counts[VERDICT_COUNT] = {0}, failures = 0;
    for (size_t i = 0; probe_at(i); i++) {
        const struct probe *probe = probe_at(i);
        if (argc > 1 && !times_named(probe, argc, argv))
            continue;
        run_isolated(probe->run, &outcome);
        printf("%-8s %s%s: %s\n%s", words[outcome.verdict], probe->name,
               probe->is_vital ? " (vital)" : "", probe->assumption, outcome.notes);
        fflush(stdout);
        counts[outcome.verdict]++;
        /* The simulator has no excuse for differing from its own assumptions. */
        if (outcome.verdict == DIFFERS || outcome.verdict == BROKEN)
            failures += probe->is_vital || cudasim();
    }
    printf("\n%u agree, %u differ, %u skipped, %u broken; %u fail the run\n", counts[AGREES],
           counts[DIFFERS], counts[SKIPPED], counts[BROKEN], failures);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
