/* The one table of options, for pools, buffers and the daemon. docs/options.md is checked against
 * it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

enum option_scope {
    SCOPE_POOL = 1,      /* a pool's options string and GPUCACHE_OPTIONS */
    SCOPE_MEMORY = 2,    /* the daemon, for each memory */
    SCOPE_DAEMON = 4,    /* the daemon as a whole */
    SCOPE_OPEN_POOL = 8, /* gpucache_pool_set() */
    SCOPE_BUFFER = 16,   /* the calls on named buffers */
};

enum option_type {
    OPTION_CHOICE,   /* the position of a word in `choices` */
    OPTION_AMOUNT,   /* a size, a percentage or "auto": see amount_bytes() */
    OPTION_DURATION, /* milliseconds, or TIME_NEVER */
    OPTION_RATIO,    /* in millionths */
    OPTION_COUNT,
    OPTION_BYTES,  /* a plain size */
    OPTION_SWITCH, /* 0, 1 or OPTION_AUTO */
    OPTION_TEXT,
};

enum above_max_bin { ABOVE_MAX_BIN_FAIL, ABOVE_MAX_BIN_UNCACHED };
enum policy { POLICY_POOL, POLICY_BINS, POLICY_EXACT, POLICY_LINEAR, POLICY_DIRECT, POLICY_PAGED };
enum daemon_mode { DAEMON_AUTO, DAEMON_REQUIRE, DAEMON_OFF, DAEMON_SPAWN };
enum buffer_mode { MODE_0600, MODE_0640, MODE_0644, MODE_0660, MODE_0664, MODE_0666 };
enum transport {
    TRANSPORT_AUTO,
    TRANSPORT_IPC,
    TRANSPORT_VMM,
    TRANSPORT_LOCAL,
    TRANSPORT_EXPORTABLE
};
enum fence_scope { FENCE_STREAM, FENCE_CONTEXT };
enum served_users { USERS_AUTO, USERS_OWN, USERS_ALL };

#define BUFFER_MODES "0600|0640|0644|0660|0664|0666"
#define MILLION 1000000
#define OPTION_AUTO UINT64_MAX /* for a number or a switch whose default is "auto" */
#define ALIGNMENT_MAX (2 << 20)

enum { OPTION_TEXT_BYTES = 512 };

struct options {
    uint64_t policy;
    uint64_t daemon;
    uint64_t transport;
    uint64_t wait_ms, daemon_wait_ms, trim_wait_ms;
    uint64_t idle_ms;
    uint64_t split_ratio;
    uint64_t fence, max_fenced_bytes;
    uint64_t bin_growth, min_bin, max_bin, above_max_bin;
    uint64_t initial_size, grow_size, block_size, page_size;
    uint64_t max_alloc, alignment;
    uint64_t max_cached_bytes, max_cached_fraction;
    uint64_t reuse_same_stream, caching;
    uint64_t swap, swap_digests;
    uint64_t debug, timing, poison, guard, leak_report, stats_at_close;
    char trace[OPTION_TEXT_BYTES];

    uint64_t mode, ttl_ms, evictable, own_mapping;
    char owner[OPTION_TEXT_BYTES];

    uint64_t capacity;
    uint64_t headroom;
    uint64_t warm_cache, cache_idle_ms;
    uint64_t answer_timeout_ms;
    uint64_t lease_timeout_ms;
    uint64_t priority_step_ms;
    uint64_t sleep_idle_ms, sleep_turn_ms, backup_capacity;
    uint64_t context_idle_ms;
    uint64_t check_access;

    uint64_t wait_for_driver, exit_idle_ms;
    uint64_t log_level, max_log_bytes;
    uint64_t users;
    char admin_group[OPTION_TEXT_BYTES];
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

/* How many letters set `typed` apart from `name`, as options_set() reads names. */
uint64_t option_name_distance(const char *typed, const char *name);

/* The value as it could be typed. */
void option_format(const struct options *options, const struct option_spec *spec, char *text,
                   size_t capacity);

/* The smaller of max_cached_bytes and max_cached_fraction of `total`, or UINT64_MAX for no limit.
 * Plain host memory has no device to be a fraction of, so there "auto" means none. */
uint64_t options_cache_limit(const struct options *options, uint64_t total, bool is_plain_host);

/* Reads a size or a percentage, for amount_bytes(). */
bool amount_parse(const char *text, uint64_t *value);

/* The bytes of an OPTION_AMOUNT, where 100% is `total` and "auto" is `automatic`. */
uint64_t amount_bytes(uint64_t amount, uint64_t total, uint64_t automatic);
