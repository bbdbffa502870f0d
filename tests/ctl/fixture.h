/* Runs gpucachectl in the sandbox, against its daemon. */
#pragma once

#include "tests/support/ctl_json.h"
#include "tests/support/text.h"

#define LOG_HEADER "Thread,Time,Action,Pointer,Size,Stream\n"

/* Replaces the daemon with one whose host memory has this capacity; with 0, leaves none. */
void fixture_daemon(uint64_t capacity);
/* The same, but the new one takes over the state of the last, which that signal ends. */
void fixture_restart(int signal, uint64_t capacity);

/* Valid until the next run. */
struct outcome {
    int status; /* 128 + N after signal N */
    char out[1 << 16], err[1 << 16];
    json_t *json; /* NULL unless `out` is JSON */
};

/* The arguments follow "gpucachectl --socket SANDBOX_SOCKET". */
#define CTL_START(...) ctl_start((const char *const[]){__VA_ARGS__, NULL})
#define CTL(...) ctl_finish(CTL_START(__VA_ARGS__))
pid_t ctl_start(const char *const *arguments);
const struct outcome *ctl_finish(pid_t pid);

/* Ends the test, showing stderr, unless the run succeeded and printed JSON. */
json_t *json_of(const struct outcome *outcome);
/* Host memory in the output of "stats --json". */
const json_t *host_in(const json_t *stats);
