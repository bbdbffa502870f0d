/* What gpucachectl's commands take and return. To add one, give it a row in usage.c. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client/ctl/status.h"
#include "common/error.h"

enum { PASSES_MAX = 10000 };

/* What was not given is NULL, false or 0. */
struct arguments {
    const char *socket, *memory, *options, *plot;
    const char *user, *group, *cgroup, *pid, *limit, *reserve, *wait, *priority;
    const char *owner, *mode, *ttl, *metadata;
    const char *by, *kind, *since, *interval;
    unsigned passes;
    bool json, cache_only, each_user, each_client, evictable, preload, swap, torch, follow;
    char *const *operands; /* NULL follows the last */
    size_t operand_count;
};

/* Each returns an exit_status, and unless that is STATUS_OK says why in `error`. */
int command_stats(const struct arguments *arguments, struct error *error);
int command_top(const struct arguments *arguments, struct error *error);
int command_events(const struct arguments *arguments, struct error *error);
int command_metrics(const struct arguments *arguments, struct error *error);
int command_doctor(const struct arguments *arguments, struct error *error);
int command_trim(const struct arguments *arguments, struct error *error);
int command_reload(const struct arguments *arguments, struct error *error);
int command_stop(const struct arguments *arguments, struct error *error);
int command_probe(const struct arguments *arguments, struct error *error);
int command_limit(const struct arguments *arguments, struct error *error);
int command_run(const struct arguments *arguments, struct error *error);
int command_sleep(const struct arguments *arguments, struct error *error);
int command_wake(const struct arguments *arguments, struct error *error);
int command_buffers(const struct arguments *arguments, struct error *error);
int command_put(const struct arguments *arguments, struct error *error);
int command_get(const struct arguments *arguments, struct error *error);
int command_remove(const struct arguments *arguments, struct error *error);
int command_remove_cgroup(const struct arguments *arguments, struct error *error);
int command_inspect(const struct arguments *arguments, struct error *error);
int command_replay(const struct arguments *arguments, struct error *error);
int command_fit(const struct arguments *arguments, struct error *error);
int command_take_turns(const struct arguments *arguments, struct error *error);

/* ---- For the commands ---- */

/* The number in "cuda:N", 0 for "cuda", and -1 for any other name. */
int gpu_named(const char *memory);

/* gpucache_last_error() without the call's name, which means nothing to our user. */
const char *library_error(void);

/* The rest return an exit_status. This one is that of what the library has just returned. */
int library_result(int code, struct error *error);
int environment_set(const char *name, const char *value, struct error *error);
/* Points the library at the socket, unless that is NULL. */
int library_use_socket(const char *socket, struct error *error);
int pid_parse(const char *text, uint32_t *pid, struct error *error);
/* Leaves *time_ms alone if `text` is NULL. */
int time_parse(const char *flag, const char *text, uint64_t *time_ms, struct error *error);
