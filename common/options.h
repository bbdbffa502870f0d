/* The one table of options, for pools and for the daemon. docs/options.md is checked against it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

enum option_scope {
    SCOPE_POOL = 1,   /* a pool's options string and GPUCACHE_OPTIONS */
    SCOPE_MEMORY = 2, /* the daemon, for each memory */
    SCOPE_DAEMON = 4, /* the daemon as a whole */
};

enum option_type {
    OPTION_CHOICE,   /* the position of a word in `choices` */
    OPTION_AMOUNT,   /* a size, a percentage or "auto": see amount_bytes() */
    OPTION_DURATION, /* milliseconds, or TIME_NEVER */
    OPTION_RATIO,    /* in millionths */
};

enum policy { POLICY_POOL };
enum daemon_mode { DAEMON_AUTO, DAEMON_REQUIRE, DAEMON_OFF };

#define MILLION 1000000
#define AMOUNT_AUTO UINT64_MAX

struct options {
    uint64_t policy;
    uint64_t daemon;
    uint64_t wait_ms;
    uint64_t idle_ms;
    uint64_t split_ratio;
    uint64_t max_fenced_bytes;

    uint64_t capacity;
    uint64_t headroom;
    uint64_t cache_idle_ms;
    uint64_t answer_timeout_ms;
    uint64_t lease_timeout_ms;

    uint64_t log_level;
};

struct option_spec {
    const char *name;
    size_t offset;
    unsigned scopes;
    enum option_type type;
    const char *default_text;
    const char *help;
    const char *choices; /* "a|b|c" */
    uint64_t min, max;   /* for numbers; max 0 means none */
};

extern const struct option_spec option_specs[];
extern const size_t option_spec_count;

void options_init(struct options *options);

/* Sets one option of one of the `scopes`. Letter case does not matter, and '-' reads as '_'.
 * Returns 0, or -EINVAL with nothing changed. */
int options_set(struct options *options, unsigned scopes, const char *name, const char *value,
                struct error *error);

/* Sets a list such as "daemon=off,wait_ms=500". Returns 0, or -EINVAL with nothing changed. */
int options_parse(struct options *options, unsigned scopes, const char *list, struct error *error);

/* The bytes of an OPTION_AMOUNT, where 100% is `total` and "auto" is `automatic`. */
uint64_t amount_bytes(uint64_t amount, uint64_t total, uint64_t automatic);
