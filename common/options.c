#include "common/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "common/text.h"

#define AMOUNT_IS_SHARE ((uint64_t)1 << 62) /* the rest is in millionths */
#define OPTION(field) .name = #field, .offset = offsetof(struct options, field)
#define HOUR_MS 3600000

enum { NAME_BYTES_MAX = 48, LIST_BYTES_MAX = 4096 };

const struct option_spec option_specs[] = {
    {OPTION(policy), .scopes = SCOPE_POOL, .type = OPTION_CHOICE,
     .choices = "pool|bins|exact|linear|direct|paged", .default_text = "pool",
     .help = "How blocks are rounded and placed: pool, bins, exact, linear, direct or paged."},
    {OPTION(daemon), .scopes = SCOPE_POOL, .type = OPTION_CHOICE,
     .choices = "auto|require|off|spawn", .default_text = "auto",
     .help =
         "What to do if no daemon runs. auto warns once, allocates from the driver and connects "
         "later; require fails; spawn starts one for this user. off never uses a daemon."},
    {OPTION(transport), .scopes = SCOPE_POOL, .type = OPTION_CHOICE,
     .choices = "auto|ipc|vmm|local|exportable", .default_text = "auto",
     .help = "How GPU memory gets here from the daemon: by CUDA IPC, by virtual memory management, "
             "or local, where the process allocates it and the daemon counts it. auto takes the "
             "first of these that works, and local for several ranks or GPUs. exportable is auto "
             "without vmm or pages, so each block has a CUDA IPC handle."},
    {OPTION(wait_ms), .scopes = SCOPE_POOL | SCOPE_BUFFER, .type = OPTION_DURATION,
     .default_text = "0",
     .help = "How long a request waits for memory that is live in other processes, or for a named "
             "buffer to be published. Idle memory is reclaimed even at 0."},
    {OPTION(daemon_wait_ms), .scopes = SCOPE_POOL, .type = OPTION_DURATION, .default_text = "10s",
     .help = "While the daemon is away, as in a restart, a request that might pass a limit waits "
             "this long for it, or wait_ms if that is longer."},
    {OPTION(trim_wait_ms), .scopes = SCOPE_POOL, .type = OPTION_DURATION, .default_text = "forever",
     .help = "How long a trim or a close waits for kernels and other processes. It is never longer "
             "than the daemon's lease_timeout_ms, or 5 s with no daemon."},
    {OPTION(idle_ms), .scopes = SCOPE_POOL | SCOPE_MEMORY, .type = OPTION_DURATION,
     .default_text = "5000",
     .help = "A pool gives back a segment that was idle this long, but keeps it mapped. The daemon "
             "has a client unmap one that it has not used for this long."},
    {OPTION(split_ratio), .scopes = SCOPE_POOL, .type = OPTION_RATIO, .default_text = "1.5",
     .min = MILLION, .max = 1024 * MILLION,
     .help = "Keeps small blocks from pinning large segments. A block is cut only from a segment "
             "of at most this many times its size, or 32 MiB, plus an eighth."},
    {OPTION(fence), .scopes = SCOPE_POOL, .type = OPTION_CHOICE, .choices = "stream|context",
     .default_text = "stream",
     .help = "What a freed block waits for before another stream or process gets it: the work on "
             "its stream, or all work in the CUDA context. With context, call "
             "gpucache_capture_begin() before each graph capture."},
    {OPTION(max_fenced_bytes), .scopes = SCOPE_POOL, .type = OPTION_AMOUNT, .default_text = "100%",
     .help = "Once this much is freed but still in use by other streams' kernels, a stream waits "
             "for those in place of leasing more."},
    {OPTION(bin_growth), .scopes = SCOPE_POOL, .type = OPTION_COUNT, .default_text = "2", .min = 2,
     .max = 1024, .help = "With policy=bins, sizes are rounded up to powers of this."},
    {OPTION(min_bin), .scopes = SCOPE_POOL, .type = OPTION_COUNT, .default_text = "8", .max = 46,
     .help = "The smallest bin is bin_growth to this power."},
    {OPTION(max_bin), .scopes = SCOPE_POOL, .type = OPTION_COUNT, .default_text = "30", .max = 64,
     .help = "The largest bin is bin_growth to this power."},
    {OPTION(above_max_bin), .scopes = SCOPE_POOL, .type = OPTION_CHOICE, .choices = "fail|uncached",
     .default_text = "fail",
     .help = "What a request above the largest bin does: it fails, or gets its own size and is not "
             "kept once freed."},
    {OPTION(initial_size), .scopes = SCOPE_POOL, .type = OPTION_AMOUNT, .default_text = "1GiB",
     .help = "With policy=linear, the size of the segment that is taken when the pool opens; 0 for "
             "none."},
    {OPTION(grow_size), .scopes = SCOPE_POOL, .type = OPTION_AMOUNT, .default_text = "1GiB",
     .help = "With policy=linear, the size of each further segment. A larger request gets one of "
             "its own size."},
    {OPTION(block_size), .scopes = SCOPE_POOL, .type = OPTION_BYTES, .default_text = "128",
     .min = 16, .max = ALIGNMENT_MAX,
     .help =
         "With policy=linear, sizes are rounded up to multiples of this, itself a multiple of 16."},
    {OPTION(page_size), .scopes = SCOPE_POOL, .type = OPTION_BYTES, .default_text = "auto",
     .min = SEGMENT_UNIT, .max = GIB,
     .help = "What is mapped at a time where a pool uses pages; a power of two. auto is 8MiB, and "
             "less in a small memory."},
    {OPTION(max_alloc), .scopes = SCOPE_POOL, .type = OPTION_AMOUNT, .default_text = "0",
     .help = "A larger request is an error; 0 for no limit."},
    {OPTION(alignment), .scopes = SCOPE_POOL, .type = OPTION_BYTES, .default_text = "0",
     .max = ALIGNMENT_MAX,
     .help = "The least alignment of blocks, a power of two; 0 for the policy's own. A larger one "
             "than the policy's pads each block."},
    {OPTION(max_cached_bytes), .scopes = SCOPE_POOL | SCOPE_MEMORY, .type = OPTION_AMOUNT,
     .default_text = "0",
     .help =
         "The most that a pool, or the daemon's cache, keeps in idle segments; 0 for no limit."},
    {OPTION(max_cached_fraction), .scopes = SCOPE_POOL | SCOPE_MEMORY, .type = OPTION_RATIO,
     .default_text = "auto", .max = MILLION,
     .help = "max_cached_bytes as a fraction of the device's memory; the smaller of the two holds. "
             "auto is 0.8, and no limit for host."},
    {OPTION(reuse_same_stream), .scopes = SCOPE_POOL, .type = OPTION_SWITCH, .default_text = "auto",
     .help = "Whether a freed block is reusable at once on its stream. auto is off for memory that "
             "the CPU touches."},
    {OPTION(caching), .scopes = SCOPE_POOL | SCOPE_OPEN_POOL, .type = OPTION_SWITCH,
     .default_text = "on",
     .help = "With off, a segment is given up as soon as it has no live block."},
    {OPTION(swap), .scopes = SCOPE_POOL, .type = OPTION_SWITCH, .default_text = "off",
     .help = "Lets a GPU's pool sleep: after gpucache_pool_sleep() its live blocks may move to the "
             "host. The process then allocates the memory itself, in pages."},
    {OPTION(swap_digests), .scopes = SCOPE_POOL, .type = OPTION_SWITCH, .default_text = "on",
     .help = "Before a sleep, a kernel finds the memory that is zero or unchanged since the last "
             "one, which is then not copied. With off all is copied."},
    {OPTION(debug), .scopes = SCOPE_POOL | SCOPE_OPEN_POOL, .type = OPTION_SWITCH,
     .default_text = "off", .help = "Logs each allocation, reuse and free on stderr."},
    {OPTION(timing), .scopes = SCOPE_POOL | SCOPE_OPEN_POOL, .type = OPTION_SWITCH,
     .default_text = "off",
     .help = "Adds the time spent allocating and freeing to the pool's statistics."},
    {OPTION(trace), .scopes = SCOPE_POOL, .type = OPTION_TEXT, .default_text = "",
     .help = "Records allocations for gpucachectl replay. The process id and the memory are added "
             "to this path."},
    {OPTION(poison), .scopes = SCOPE_POOL, .type = OPTION_SWITCH, .default_text = "off",
     .help = "Fills new and freed blocks with 0xFF, holds freed ones back, and reports writes to "
             "them. A free waits for its stream."},
    {OPTION(guard), .scopes = SCOPE_POOL, .type = OPTION_SWITCH, .default_text = "off",
     .help = "Puts guard bytes around each block and checks them at the free, which waits for its "
             "stream."},
    {OPTION(leak_report), .scopes = SCOPE_POOL, .type = OPTION_SWITCH, .default_text = "on",
     .help = "Lists the blocks still live when a pool is closed, on stderr."},
    {OPTION(stats_at_close), .scopes = SCOPE_POOL, .type = OPTION_SWITCH, .default_text = "off",
     .help = "Prints a pool's statistics on stderr when it is closed, or at exit."},
    {OPTION(owner), .scopes = SCOPE_BUFFER, .type = OPTION_TEXT, .default_text = "",
     .help = "Opens or removes a buffer of this user, by name or number, in place of the caller's "
             "own."},
    {OPTION(mode), .scopes = SCOPE_BUFFER, .type = OPTION_CHOICE, .choices = BUFFER_MODES,
     .default_text = "0600",
     .help = "Who may open a new buffer, as for a file: 0600, 0640, 0644, 0660, 0664 or 0666. On a "
             "GPU, a user who may not write gets a copy."},
    {OPTION(ttl_ms), .scopes = SCOPE_BUFFER, .type = OPTION_DURATION, .default_text = "0",
     .help = "A new buffer is removed this long after it is published; 0 for never."},
    {OPTION(evictable), .scopes = SCOPE_BUFFER, .type = OPTION_SWITCH, .default_text = "off",
     .help = "A new buffer is removed when memory is short and nobody has it open."},
    {OPTION(own_mapping), .scopes = SCOPE_BUFFER, .type = OPTION_SWITCH, .default_text = "off",
     .help = "The handle gets an address that no other handle of this process has."},
    {OPTION(capacity), .scopes = SCOPE_MEMORY, .type = OPTION_AMOUNT, .default_text = "auto",
     .help = "How much of the memory the daemon gives out. auto is all of a GPU's memory, or half "
             "the RAM. For host it may exceed the RAM."},
    {OPTION(headroom), .scopes = SCOPE_MEMORY, .type = OPTION_AMOUNT, .default_text = "auto",
     .help = "Idle memory goes back to the driver while less than this is free on a GPU. auto is 1 "
             "GiB, or a quarter of a GPU below 4 GiB."},
    {OPTION(warm_cache), .scopes = SCOPE_MEMORY, .type = OPTION_SWITCH, .default_text = "auto",
     .help = "Keeps cached what a program trims, closes or leaves by exiting. Programs outside "
             "gpucache cannot have that memory. auto is off for GPUs."},
    {OPTION(cache_idle_ms), .scopes = SCOPE_MEMORY, .type = OPTION_DURATION,
     .default_text = "60000",
     .help = "A segment that was cached this long goes back to the driver."},
    {OPTION(answer_timeout_ms), .scopes = SCOPE_MEMORY, .type = OPTION_DURATION,
     .default_text = "1000", .min = 1, .max = HOUR_MS,
     .help = "A client that takes longer to answer the daemon is not asked for memory again until "
             "it has answered."},
    {OPTION(lease_timeout_ms), .scopes = SCOPE_MEMORY, .type = OPTION_DURATION,
     .default_text = "5000", .min = 1, .max = HOUR_MS,
     .help = "How long a request may take beyond its wait_ms, while the daemon reclaims memory and "
             "waits for kernels and the driver."},
    {OPTION(priority_step_ms), .scopes = SCOPE_MEMORY, .type = OPTION_DURATION,
     .default_text = "10000", .min = 1, .max = 24 * HOUR_MS,
     .help = "A request that has waited this long counts as one level of priority higher."},
    {OPTION(sleep_idle_ms), .scopes = SCOPE_MEMORY, .type = OPTION_DURATION, .default_text = "1000",
     .min = 1,
     .help = "A program under run --swap that has made no call for this long may be put to sleep."},
    {OPTION(sleep_turn_ms), .scopes = SCOPE_MEMORY, .type = OPTION_DURATION, .default_text = "2000",
     .min = 1,
     .help = "Busy programs that do not fit together take turns of at least this long. With never, "
             "only idle ones sleep."},
    {OPTION(backup_capacity), .scopes = SCOPE_DAEMON, .type = OPTION_AMOUNT, .default_text = "50%",
     .help = "The most host memory that the sleeping GPU memory of all programs may take."},
    {OPTION(context_idle_ms), .scopes = SCOPE_MEMORY, .type = OPTION_DURATION,
     .default_text = "10000",
     .help = "The daemon drops its CUDA context on a GPU once it has not needed it for this long."},
    {OPTION(check_access), .scopes = SCOPE_MEMORY, .type = OPTION_SWITCH, .default_text = "on",
     .help = "Serves a GPU to another user or a container only if that process can open the GPU's "
             "device nodes."},
    {OPTION(users), .scopes = SCOPE_DAEMON, .type = OPTION_CHOICE, .choices = "auto|own|all",
     .default_text = "auto",
     .help = "Whom the daemon serves: own is its own user and root. auto is all if root runs it, "
             "and else own."},
    {OPTION(admin_group), .scopes = SCOPE_DAEMON, .type = OPTION_TEXT, .default_text = "",
     .help = "A group whose members may change limits, trim, remove any buffer and see all "
             "clients."},
    {OPTION(wait_for_driver), .scopes = SCOPE_DAEMON, .type = OPTION_SWITCH, .default_text = "on",
     .help = "While the NVIDIA driver is not ready, the daemon serves nobody. With off it serves "
             "host memory meanwhile."},
    {OPTION(exit_idle_ms), .scopes = SCOPE_DAEMON, .type = OPTION_DURATION, .default_text = "never",
     .help = "The daemon exits once it has had no client and no named buffer for this long."},
    {OPTION(max_log_bytes), .scopes = SCOPE_DAEMON, .type = OPTION_BYTES, .default_text = "0",
     .max = BYTES_MAX,
     .help =
         "If stderr is a file, the daemon empties it when it has grown past this; 0 for no limit."},
    {OPTION(log_level), .scopes = SCOPE_DAEMON, .type = OPTION_CHOICE,
     .choices = "error|warning|info|debug", .default_text = "info",
     .help = "What the daemon writes to stderr: error, warning, info or debug."},
};
const size_t option_spec_count = LENGTH(option_specs);

uint64_t amount_bytes(uint64_t amount, uint64_t total, uint64_t automatic) {
    if (amount == OPTION_AUTO)
        return automatic;
    if (!(amount & AMOUNT_IS_SHARE))
        return amount;
    const double share = (double)(amount & ~AMOUNT_IS_SHARE) / MILLION;
    return min_u64((uint64_t)((double)total * share), BYTES_MAX);
}

uint64_t options_cache_limit(const struct options *options, uint64_t total, bool is_plain_host) {
    uint64_t fraction = options->max_cached_fraction;
    if (fraction == OPTION_AUTO)
        fraction = is_plain_host ? 0 : MILLION / 10 * 8;
    const uint64_t bytes = amount_bytes(options->max_cached_bytes, total, 0);
    return min_u64(bytes ? bytes : UINT64_MAX,
                   fraction ? amount_bytes(fraction | AMOUNT_IS_SHARE, total, 0) : UINT64_MAX);
}

/* ---- Values ---- */

struct unit {
    const char *suffix;
    double scale;
};

/* Reads a number and one of the units, the last of which has a NULL suffix. */
static bool parse_scaled(const char *text, const struct unit *units, uint64_t *value) {
    double number;
    const char *suffix = decimal_parse(text, &number);
    if (!suffix)
        return false;
    suffix += strspn(suffix, " \t");
    for (; units->suffix; units++) {
        if (strcasecmp(suffix, units->suffix) == 0 && number * units->scale < (double)BYTES_MAX) {
            *value = (uint64_t)(2 * number * units->scale + 1) / 2;
            return true;
        }
    }
    return false;
}

static bool parse_choice(const char *text, const char *choices, uint64_t *value) {
    for (*value = 0; *choices; ++*value) {
        choices += choices[0] == '0' && isdigit(choices[1]) && *text != '0'; /* 644, as for chmod */
        const size_t length = strcspn(choices, "|");
        if (strlen(text) == length && strncasecmp(text, choices, length) == 0)
            return true;
        choices += length + (choices[length] == '|');
    }
    return false;
}

static bool parse_switch(const char *text, uint64_t *value) {
    const bool is_known = parse_choice(text, "off|on|false|true|no|yes|0|1", value);
    *value %= 2;
    return is_known;
}

bool amount_parse(const char *text, uint64_t *value) {
    static const struct unit percent[] = {{"%", MILLION / 100.0}, {0}};
    if (!parse_scaled(text, percent, value))
        return bytes_parse(text, value);
    const bool sane = *value <= 1000 * MILLION;
    *value |= AMOUNT_IS_SHARE;
    return sane;
}

static bool parse_value(const struct option_spec *spec, const char *text, uint64_t *value) {
    static const struct unit times[] = {
        {"", 1}, {"ms", 1}, {"s", 1000}, {"min", 60000}, {"h", HOUR_MS}, {"d", 24.0 * HOUR_MS},
        {0}};
    static const struct unit ratio[] = {{"", MILLION}, {"%", MILLION / 100.0}, {0}};
    static const struct unit count[] = {{"", 1}, {0}};
    if (spec->type != OPTION_CHOICE && strcasecmp(text, "auto") == 0 &&
        strcmp(spec->default_text, "auto") == 0) {
        *value = OPTION_AUTO;
        return true;
    }
    switch (spec->type) {
    case OPTION_CHOICE:
        return parse_choice(text, spec->choices, value);
    case OPTION_AMOUNT:
        return amount_parse(text, value);
    case OPTION_COUNT:
        return !strchr(text, '.') && parse_scaled(text, count, value);
    case OPTION_BYTES:
        return bytes_parse(text, value);
    case OPTION_SWITCH:
        return parse_switch(text, value);
    case OPTION_TEXT:
        *value = 0;
        return strlen(text) < OPTION_TEXT_BYTES;
    case OPTION_DURATION:
        *value = TIME_NEVER;
        return strcasecmp(text, "never") == 0 || strcasecmp(text, "forever") == 0 ||
               parse_scaled(text, times, value);
    case OPTION_RATIO:
        return parse_scaled(text, ratio, value);
    }
    return false;
}

static void explain_values(const struct option_spec *spec, struct error *error) {
    switch (spec->type) {
    case OPTION_CHOICE:
        error_append(error, "one of %s", spec->choices);
        break;
    case OPTION_AMOUNT:
        error_append(error, "a size such as 512MiB, 1.5G or 80%%, of at most %s", BYTES(BYTES_MAX));
        break;
    case OPTION_DURATION:
        error_append(error, "a time such as 500 (milliseconds) or 2s");
        if (spec->max)
            error_append(error, ", from %" PRIu64 " to %" PRIu64 " ms", spec->min, spec->max);
        else
            error_append(error, ", or \"forever\"");
        break;
    case OPTION_COUNT:
        error_append(error, "a whole number from %" PRIu64 " to %" PRIu64, spec->min, spec->max);
        break;
    case OPTION_BYTES:
        error_append(error, "a size from %" PRIu64 " to %s", spec->min, BYTES(spec->max));
        break;
    case OPTION_SWITCH:
        error_append(error, "on or off");
        break;
    case OPTION_TEXT:
        error_append(error, "fewer than %d bytes", OPTION_TEXT_BYTES);
        break;
    case OPTION_RATIO:
        error_append(error, "a number from %" PRIu64 " to %" PRIu64, spec->min / MILLION,
                     spec->max / MILLION);
        break;
    }
}

/* ---- Names ---- */

static char folded(char c) {
    return (char)(c == '-' ? '_' : c >= 'A' && c <= 'Z' ? c | 0x20 : c);
}

/* Levenshtein's, over the first NAME_BYTES_MAX bytes of `typed`. */
uint64_t option_name_distance(const char *typed, const char *name) {
    const size_t length = strnlen(typed, NAME_BYTES_MAX);
    uint64_t row[NAME_BYTES_MAX + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *name; name++) {
        uint64_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            const uint64_t replaced = diagonal + (folded(typed[j - 1]) != *name);
            diagonal = row[j];
            row[j] = min_u64(replaced, 1 + min_u64(row[j], row[j - 1]));
        }
    }
    return row[length];
}

static const char *proper_place(const struct option_spec *spec, unsigned given_scopes) {
    if (spec->scopes & SCOPE_POOL)
        return "a pool's option; set it in GPUCACHE_OPTIONS";
    if (spec->scopes & SCOPE_BUFFER)
        return "a named buffer's option; pass it to the call that makes or opens one";
    return given_scopes & (SCOPE_POOL | SCOPE_BUFFER)
               ? "the daemon's option; set it with gpucached --set"
               : "for the whole daemon; set it without a memory";
}

static const struct option_spec *find_spec(unsigned scopes, const char *name, struct error *error) {
    const struct option_spec *nearest = NULL;
    uint64_t nearest_distance = 4;
    for (size_t i = 0; i < option_spec_count; i++) {
        const struct option_spec *spec = &option_specs[i];
        const uint64_t distance = option_name_distance(name, spec->name);
        if (distance == 0 && (spec->scopes & scopes))
            return spec;
        if (distance == 0 && scopes == SCOPE_OPEN_POOL) {
            error_set(error, 0,
                      "%s cannot be changed on an open pool; only caching, debug and timing can",
                      spec->name);
            return NULL;
        }
        if (distance == 0) {
            error_set(error, 0, "%s is %s", spec->name, proper_place(spec, scopes));
            return NULL;
        }
        if (distance < nearest_distance && (spec->scopes & scopes)) {
            nearest = spec;
            nearest_distance = distance;
        }
    }
    error_set(error, 0, "unknown option \"%s\"; ", CLEAN(name));
    if (nearest) {
        error_append(error, "did you mean %s?", nearest->name);
        return NULL;
    }
    error_append(error, "the options are:");
    for (size_t i = 0; i < option_spec_count; i++)
        if (option_specs[i].scopes & scopes)
            error_append(error, " %s", option_specs[i].name);
    return NULL;
}

/* ---- Setting ---- */

static uint64_t *field_of(struct options *options, const struct option_spec *spec) {
    return (void *)((char *)options + spec->offset);
}

void options_init(struct options *options) {
    *options = (struct options){0};
    for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
         spec++)
        parse_value(spec, spec->default_text, field_of(options, spec));
}

int options_set(struct options *options, unsigned scopes, const char *name, const char *text,
                struct error *error) {
    const struct option_spec *spec = find_spec(scopes, name, error);
    if (!spec)
        return -EINVAL;
    uint64_t value;
    const bool is_read = parse_value(spec, text, &value);
    const bool is_auto = is_read && value == OPTION_AUTO && spec->type != OPTION_DURATION;
    if (!is_read || (!is_auto && (value < spec->min || (spec->max && value > spec->max)))) {
        error_set(error, 0, "%s cannot be \"%s\"; use ", spec->name, CLEAN(text));
        explain_values(spec, error);
        return -EINVAL;
    }
    if (spec->type == OPTION_TEXT)
        memcpy(field_of(options, spec), text, strlen(text) + 1);
    else
        *field_of(options, spec) = value;
    return 0;
}

int options_parse(struct options *options, unsigned scopes, const char *list, struct error *error) {
    char copy[LIST_BYTES_MAX + 1];
    const size_t length = strnlen(list, sizeof copy);
    if (length > LIST_BYTES_MAX)
        return error_set(error, -EINVAL, "the options are longer than %d bytes", LIST_BYTES_MAX);
    memcpy(copy, list, length + 1);

    struct options changed = *options;
    for (char *rest = copy; rest;) {
        char *value = text_trim(strsep(&rest, ",;\n"));
        if (!*value)
            continue;
        char *name = strsep(&value, "=");
        if (!value)
            return error_set(error, -EINVAL, "\"%s\" has no value; write NAME=VALUE,NAME=VALUE",
                             CLEAN(name));
        const int r = options_set(&changed, scopes, text_trim(name), text_trim(value), error);
        if (r < 0)
            return r;
    }
    *options = changed;
    return 0;
}

void option_format(const struct options *options, const struct option_spec *spec, char *text,
                   size_t capacity) {
    const uint64_t *field = field_of((struct options *)options, spec);
    const char *choice = spec->type == OPTION_SWITCH ? "off|on" : spec->choices;
    if (spec->type == OPTION_TEXT) {
        text_clean(text, capacity, (const char *)field);
    } else if (*field == OPTION_AUTO) {
        snprintf(text, capacity, "%s", spec->type == OPTION_DURATION ? "never" : "auto");
    } else if (choice) {
        for (uint64_t i = 0; i < *field; i++)
            choice = strchr(choice, '|') + 1;
        snprintf(text, capacity, "%.*s", (int)strcspn(choice, "|"), choice);
    } else if (spec->type == OPTION_RATIO) {
        snprintf(text, capacity, "%g", (double)*field / MILLION);
    } else if (spec->type == OPTION_AMOUNT && (*field & AMOUNT_IS_SHARE)) {
        snprintf(text, capacity, "%g%%", (double)(*field & ~AMOUNT_IS_SHARE) * 100 / MILLION);
    } else {
        snprintf(text, capacity, "%" PRIu64, *field);
    }
}
