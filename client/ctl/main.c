/* gpucachectl's command line. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/command.h"
#include "client/ctl/replay/turns.h"
#include "common/flags.h"
#include "common/log.h"

enum flag {
    FLAG_SOCKET,
    FLAG_JSON,
    FLAG_BY,
    FLAG_FOLLOW,
    FLAG_KIND,
    FLAG_SINCE,
    FLAG_INTERVAL,
    FLAG_MEMORY,
    FLAG_CACHE_ONLY,
    FLAG_USER,
    FLAG_GROUP,
    FLAG_CGROUP,
    FLAG_PID,
    FLAG_EACH_USER,
    FLAG_EACH_CLIENT,
    FLAG_LIMIT,
    FLAG_RESERVE,
    FLAG_WAIT,
    FLAG_PRIORITY,
    FLAG_PRELOAD,
    FLAG_SWAP,
    FLAG_TORCH,
    FLAG_OWNER,
    FLAG_MODE,
    FLAG_TTL,
    FLAG_EVICTABLE,
    FLAG_METADATA,
    FLAG_OPTIONS,
    FLAG_PASSES,
    FLAG_PLOT,
    FLAG_TAKE_TURNS,
    FLAG_FIT,
    FLAG_HELP,
    FLAG_VERSION,
    FLAG_COUNT,
};
_Static_assert(FLAG_COUNT <= 64, "a set of flags is a uint64_t");
#define BIT(name) (1ULL << FLAG_##name)
#define FILTER_FLAGS (BIT(MEMORY) | BIT(USER) | BIT(PID))
#define SUBJECT_FLAGS                                                                              \
    (BIT(USER) | BIT(GROUP) | BIT(CGROUP) | BIT(PID) | BIT(EACH_USER) | BIT(EACH_CLIENT))

enum {
    GETOPT_FIRST_FLAG = 256, /* above every character, which getopt's own answers are */
    HELP_COLUMNS = 80,
};

/* A flag with a value fills a text of the arguments, and one without sets a bool. */
#define IN(field) .has_field = true, .offset = offsetof(struct arguments, field)

static const struct flag_spec {
    const char *name, *value, *help;
    bool has_field;
    size_t offset;
} flag_specs[FLAG_COUNT] = {
    [FLAG_SOCKET] = {"socket", "PATH",
                     "the daemon's socket (default: GPUCACHE_SOCKET, or the usual)", IN(socket)},
    [FLAG_JSON] = {"json", NULL, "print one JSON object; sizes are in bytes", IN(json)},
    [FLAG_BY] = {"by", "WHAT", "client, user, cgroup; for stats also label", IN(by)},
    [FLAG_FOLLOW] = {"follow", NULL, "go on printing new events; with --json, an object a line",
                     IN(follow)},
    [FLAG_KIND] = {"kind", "K,...", "refusal, wait, reclaim, stall, eviction, death or sleep",
                   IN(kind)},
    [FLAG_SINCE] = {"since", "TIME", "only those of the last 30s, 10min or 2h", IN(since)},
    [FLAG_INTERVAL] = {"interval", "TIME", "between refreshes (default: 1s)", IN(interval)},
    [FLAG_MEMORY] = {"memory", "M", "cuda:N, pinned, host; for run a list, or any; for limit gpus",
                     IN(memory)},
    [FLAG_CACHE_ONLY] = {"cache-only", NULL, "leave the clients' idle segments alone",
                         IN(cache_only)},
    [FLAG_USER] = {"user", "NAME", "all processes of this user, by name or number", IN(user)},
    [FLAG_GROUP] = {"group", "NAME", "all processes in this group, by name or number", IN(group)},
    [FLAG_CGROUP] = {"cgroup", "PATH", "all processes in this cgroup and below it", IN(cgroup)},
    [FLAG_PID] = {"pid", "N", "only this process", IN(pid)},
    [FLAG_EACH_USER] = {"each-user", NULL, "each user that has no setting of its own",
                        IN(each_user)},
    [FLAG_EACH_CLIENT] = {"each-client", NULL, "each client that has no setting of its own",
                          IN(each_client)},
    [FLAG_LIMIT] = {"limit", "SIZE", "the most that it may hold: 30GiB, 50% or none", IN(limit)},
    [FLAG_RESERVE] = {"reserve", "SIZE", "what is kept free for it, in the same forms",
                      IN(reserve)},
    [FLAG_WAIT] = {"wait", "TIME", "give up after this time (default: never for run, 0 for get)",
                   IN(wait)},
    [FLAG_PRIORITY] = {"priority", "N", "a higher one is served first: -1000 to 1000 (default: 0)",
                       IN(priority)},
    [FLAG_PRELOAD] = {"preload", NULL, "also cache the command's cudaMalloc", IN(preload)},
    [FLAG_SWAP] = {"swap", NULL, "let its memory sleep while others need the room", IN(swap)},
    [FLAG_TORCH] = {"torch", NULL, "serve PyTorch in each Python that the command starts",
                    IN(torch)},
    [FLAG_OWNER] = {"owner", "USER", "whose buffer it is (default: yours)", IN(owner)},
    [FLAG_MODE] = {"mode", "MODE", "as for a file: 0600 (default), 0640, 0644, 0660, 0664, 0666",
                   IN(mode)},
    [FLAG_TTL] = {"ttl", "TIME", "remove it after this time (default: 0, for never)", IN(ttl)},
    [FLAG_EVICTABLE] = {"evictable", NULL, "remove it when memory is short and nobody has it open",
                        IN(evictable)},
    [FLAG_METADATA] = {"metadata", "TEXT", "up to 4096 bytes that readers get with it",
                       IN(metadata)},
    [FLAG_OPTIONS] = {"options", "S", "the pool's options, such as wait_ms=500,daemon=require",
                      IN(options)},
    [FLAG_PASSES] = {"passes", "N", .help = "replay N times on the same pool"},
    [FLAG_PLOT] = {"plot", "FILE.svg", "draw requested, leased and reserved bytes over time",
                   IN(plot)},
    [FLAG_TAKE_TURNS] = {"take-turns", .help = "run each trace in its own process, one at a time"},
    [FLAG_FIT] = {"fit", .help = "find the smallest device, with a daemon of its own"},
    [FLAG_HELP] = {"help", .help = "print this help, or after a command its own"},
    [FLAG_VERSION] = {"version", .help = "print the version"},
};

#define NEEDS_FILE "a file, or - for standard input"

/* The first row with the name, whose required flags were given, is chosen. The last row
 * of a name must require none. */
static const struct command {
    const char *name;
    int (*run)(const struct arguments *arguments, struct error *error);
    uint64_t required_flags, optional_flags;
    const char *operands, *needs, *at_most; /* for the help, and for too few and too many */
    size_t operands_min, operands_max;
    const char *help, *example;
} commands[] = {
    {"top", command_top, .optional_flags = BIT(INTERVAL) | FILTER_FLAGS,
     .help = "Watch memories, their holders, waiters and events; q quits.",
     .example = "top --memory cuda:0"},
    {"stats", command_stats, .optional_flags = BIT(JSON) | BIT(BY) | FILTER_FLAGS,
     .help = "Show each memory, and who holds how much of it.",
     .example = "stats --by label --pid 4711"},
    {"events", command_events,
     .optional_flags = BIT(JSON) | BIT(FOLLOW) | BIT(KIND) | BIT(SINCE) | FILTER_FLAGS,
     .help = "List recent refusals, waits, reclaims and deaths, each with its reason.",
     .example = "events --kind refusal,death --user alice --since 2h"},
    {"doctor", command_doctor, .optional_flags = BIT(JSON),
     .help = "Check the daemon, the driver and each transport, and say what to fix.",
     .example = "doctor"},
    {"metrics", command_metrics, .optional_flags = BIT(BY),
     .help = "Print totals for Prometheus; --by adds series for who holds them.",
     .example = "metrics --by user > gpucache.prom"},
    {"trim", command_trim, .optional_flags = BIT(JSON) | BIT(MEMORY) | BIT(CACHE_ONLY),
     .help = "Give idle memory back to the driver now (default: of all memories).",
     .example = "trim --memory cuda:0"},
    {"limit", command_limit,
     .optional_flags = BIT(JSON) | BIT(MEMORY) | SUBJECT_FLAGS | BIT(LIMIT) | BIT(RESERVE),
     .help = "List limits and reservations, or set one subject's (default: each GPU).",
     .example = "limit --each-user --limit 50%"},
    {"run", command_run,
     .optional_flags = BIT(MEMORY) | BIT(LIMIT) | BIT(RESERVE) | BIT(WAIT) | BIT(PRIORITY) |
                       BIT(PRELOAD) | BIT(SWAP) | BIT(TORCH),
     .operands = "-- COMMAND...", .needs = "a command to run, after --", .operands_min = 1,
     .operands_max = SIZE_MAX,
     .help = "Run a command once its memory is free; --memory confines it to those GPUs.",
     .example = "run --reserve 20GiB --limit 30GiB -- python train.py"},
    {"reload", command_reload, .help = "Have the daemon read its file again, and say if it is bad.",
     .example = "reload"},
    {"stop", command_stop, .help = "Stop the daemon, and wait until it has ended.",
     .example = "stop"},
    {"probe", command_probe, .optional_flags = BIT(MEMORY),
     .help = "Check that the daemon serves a GPU and can allocate; needs no CUDA.",
     .example = "probe --memory cuda:0"},
    {"sleep", command_sleep, .optional_flags = BIT(PID),
     .help = "Move a process's or a job's live GPU memory to the host, until it is needed.",
     .example = "sleep --pid 4711"},
    {"wake", command_wake, .optional_flags = BIT(PID), .help = "Bring it back ahead of need.",
     .example = "wake --pid 4711"},
    {"buffers", command_buffers, .optional_flags = BIT(JSON), .help = "List named buffers.",
     .example = "buffers"},
    {"put", command_put,
     .optional_flags = BIT(MEMORY) | BIT(MODE) | BIT(TTL) | BIT(EVICTABLE) | BIT(METADATA),
     .operands = "NAME FILE", .needs = "a name and " NEEDS_FILE, .at_most = "a name and one file",
     .operands_min = 2, .operands_max = 2,
     .help = "Publish a file, or - for standard input, as a buffer (default: in host).",
     .example = "put --memory cuda:0 --ttl 12h weights model.bin"},
    {"get", command_get, .optional_flags = BIT(MEMORY) | BIT(WAIT) | BIT(OWNER),
     .operands = "NAME [FILE]", .needs = "a buffer's name", .at_most = "a name and one file",
     .operands_min = 1, .operands_max = 2,
     .help = "Copy a buffer to a file, or to standard output.", .example = "get weights copy.bin"},
    {"rm", command_remove_cgroup, BIT(CGROUP),
     .help = "Remove the buffers that were published in a cgroup, each once it is unused.",
     .example = "rm --cgroup /system.slice/slurmstepd.scope/job_42"},
    {"rm", command_remove, .optional_flags = BIT(MEMORY) | BIT(OWNER), .operands = "NAME...",
     .needs = "a buffer's name", .operands_min = 1, .operands_max = SIZE_MAX,
     .help = "Remove buffers. Whoever has one open keeps it.", .example = "rm weights"},
    {"replay", command_fit, BIT(FIT), BIT(JSON) | BIT(OPTIONS) | BIT(PASSES), .operands = "FILE...",
     .needs = NEEDS_FILE, .operands_min = 1, .operands_max = TURN_TRACES_MAX,
     .help = "Find the memory that RMM logs need under each policy; needs no GPU.",
     .example = "replay --fit --options policy=pool train.csv serve.csv"},
    {"replay", command_take_turns, BIT(TAKE_TURNS),
     BIT(JSON) | BIT(MEMORY) | BIT(OPTIONS) | BIT(PLOT), .operands = "FILE...", .needs = NEEDS_FILE,
     .operands_min = 1, .operands_max = TURN_TRACES_MAX,
     .help = "Replay several RMM logs as jobs that share one memory.",
     .example = "replay --take-turns --plot turns.svg examples/traces/*.csv.xz"},
    {"replay", command_replay,
     .optional_flags = BIT(JSON) | BIT(MEMORY) | BIT(OPTIONS) | BIT(PASSES) | BIT(PLOT),
     .operands = "FILE", .needs = NEEDS_FILE, .at_most = "1 file, or more with --take-turns",
     .operands_min = 1, .operands_max = 1,
     .help = "Replay an RMM log, plain or xz (default: on cuda:0, or host).",
     .example = "replay --memory host --passes 2 log.dev0.csv"},
    {"inspect", command_inspect, .optional_flags = BIT(JSON), .operands = "FILE...",
     .needs = NEEDS_FILE, .operands_min = 1, .operands_max = TURN_TRACES_MAX,
     .help = "Check RMM logs and show the memory they use; needs no daemon.",
     .example = "inspect log.dev0.csv"},
};

/* ---- Help ---- */

static void print_word(const char *word, int *column) {
    if (*column + 1 + (int)strlen(word) > HELP_COLUMNS)
        *column = printf("\n       ") - 1;
    *column += printf(" %s", word);
}

static void print_flags(uint64_t flags, const char *open, const char *close, int *column) {
    for (unsigned flag = 0; flag < FLAG_COUNT; flag++) {
        const struct flag_spec *spec = &flag_specs[flag];
        char word[48];
        snprintf(word, sizeof word, "%s--%s%s%s%s", open, spec->name, spec->value ? " " : "",
                 spec->value ? spec->value : "", close);
        if (flags & 1ULL << flag)
            print_word(word, column);
    }
}

static void print_command(const struct command *row) {
    int column = printf("  %s", row->name);
    print_flags(row->required_flags, "", "", &column);
    print_flags(row->optional_flags, "[", "]", &column);
    if (row->operands)
        print_word(row->operands, &column);
    printf("\n      %s\n", row->help);
}

static bool is_named(const struct command *row, const char *name) {
    return !name || strcmp(row->name, name) == 0;
}

/* Of one command, or with NULL of all. */
static void print_help(const char *name) {
    puts("Usage: gpucachectl [--socket PATH] COMMAND\n\n"
         "Watches and controls gpucached, runs jobs under it, and replays traces.\n\nCommands:");
    uint64_t flags = BIT(SOCKET) | BIT(HELP) | BIT(VERSION);
    for (const struct command *row = commands; row < commands + LENGTH(commands); row++) {
        if (is_named(row, name)) {
            print_command(row);
            flags |= row->required_flags | row->optional_flags;
        }
    }
    puts("\nOptions:");
    for (unsigned flag = 0; flag < FLAG_COUNT; flag++) {
        const struct flag_spec *spec = &flag_specs[flag];
        if (flags & 1ULL << flag)
            printf("  --%s %-*s %s\n", spec->name, 13 - (int)strlen(spec->name),
                   spec->value ? spec->value : "", spec->help);
    }
    puts("\nExamples:");
    for (size_t i = 0; i < LENGTH(commands); i++)
        if (is_named(&commands[i], name))
            printf("  gpucachectl %s\n", commands[i].example);
    puts("\nExit status: 0 done, 1 failed, 2 wrong usage, 3 no daemon or no such memory,\n"
         "4 out of memory or over a limit, 5 bad input file, 6 not permitted.\n"
         "Once run has started its command, the status is the command's.");
}

/* ---- Parsing ---- */

static int parse_passes(const char *text, unsigned *passes, struct error *error) {
    char *end;
    const long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > PASSES_MAX)
        return error_set(error, STATUS_USAGE, "--passes takes a number from 1 to %d, not \"%s\"",
                         PASSES_MAX, text);
    *passes = (unsigned)value;
    return STATUS_OK;
}

static int store_flag(enum flag flag, struct arguments *arguments, struct error *error) {
    const struct flag_spec *spec = &flag_specs[flag];
    void *field = (char *)arguments + spec->offset;
    if (flag == FLAG_PASSES)
        return parse_passes(optarg, &arguments->passes, error);
    /* To the daemon an empty value means all, which an unset shell variable must not. */
    if (spec->value && !*optarg && flag != FLAG_OPTIONS && flag != FLAG_METADATA)
        return error_set(error, STATUS_USAGE, "--%s needs a value", spec->name);
    if (spec->has_field && spec->value)
        *(const char **)field = optarg;
    else if (spec->has_field)
        *(bool *)field = true;
    return STATUS_OK;
}

/* Gathers the words that are no flags, the command's name first, from argv[1] on. Those after the
 * first word of run's command are that command's, whatever they look like. */
static int parse(int argc, char **argv, struct arguments *arguments, uint64_t *given,
                 struct error *error) {
    struct option options[FLAG_COUNT + 1] = {0};
    for (int i = 0; i < FLAG_COUNT; i++)
        options[i] = (struct option){.name = flag_specs[i].name,
                                     .has_arg = flag_specs[i].value != NULL,
                                     .val = GETOPT_FIRST_FLAG + i};
    char **words = argv + 1;
    size_t count = 0;
    for (int answer; !(count == 2 && strcmp(words[0], "run") == 0) &&
                     (answer = flags_next(argc, argv, options, error)) != FLAGS_END;) {
        if (answer == FLAGS_WRONG)
            return STATUS_USAGE;
        if (answer == FLAGS_OPERAND) {
            words[count++] = optarg;
            continue;
        }
        const enum flag flag = answer == 'h' ? FLAG_HELP : (enum flag)(answer - GETOPT_FIRST_FLAG);
        if (store_flag(flag, arguments, error))
            return STATUS_USAGE;
        *given |= 1ULL << flag;
    }
    while (optind < argc)
        words[count++] = argv[optind++];
    words[count] = NULL;
    arguments->operands = words + (count > 0);
    arguments->operand_count = count - (count > 0);
    return STATUS_OK;
}

static const char *first_flag(uint64_t flags) {
    return flags ? flag_specs[__builtin_ctzll(flags)].name : "";
}

static int check_usage(const struct command *command, const struct arguments *arguments,
                       uint64_t given, struct error *error) {
    const uint64_t stray =
        given & ~(BIT(SOCKET) | command->required_flags | command->optional_flags);
    if (stray)
        return error_set(error, STATUS_USAGE, "%s%s%s does not take --%s", command->name,
                         command->required_flags ? " --" : "", first_flag(command->required_flags),
                         first_flag(stray));
    if (arguments->operand_count < command->operands_min)
        return error_set(error, STATUS_USAGE, "%s needs %s", command->name, command->needs);
    if (arguments->operand_count <= command->operands_max)
        return STATUS_OK;
    if (command->operands_max == 0)
        return error_set(error, STATUS_USAGE, "%s takes no argument, but got \"%s\"", command->name,
                         arguments->operands[0]);
    if (command->at_most)
        return error_set(error, STATUS_USAGE, "%s takes at most %s", command->name,
                         command->at_most);
    return error_set(error, STATUS_USAGE, "%s takes at most %zu files", command->name,
                     command->operands_max);
}

static int check_name(const char *name, struct error *error) {
    struct guess guess = {.typed = name};
    for (const struct command *row = commands; row < commands + LENGTH(commands); row++) {
        if (is_named(row, name))
            return STATUS_OK;
        guess_offer(&guess, row->name);
    }
    error_set(error, 0, "unknown command \"%s\"", name);
    if (guess.name)
        error_append(error, "; did you mean %s?", guess.name);
    return STATUS_USAGE;
}

static int run(int argc, char **argv, struct error *error) {
    struct arguments arguments = {0};
    uint64_t given = 0;
    if (parse(argc, argv, &arguments, &given, error))
        return STATUS_USAGE;
    const bool is_help = argv[1] && strcmp(argv[1], "help") == 0;
    const char *name = argv[is_help ? 2 : 1];
    if (name && check_name(name, error))
        return STATUS_USAGE;
    if (is_help || given & BIT(HELP)) {
        print_help(name);
        return STATUS_OK;
    }
    if (given & BIT(VERSION)) {
        puts("gpucachectl " GPUCACHE_BUILD_VERSION);
        return STATUS_OK;
    }
    if (!name)
        return error_set(error, STATUS_USAGE, "name a command, such as stats");

    const struct command *row = commands;
    while (!is_named(row, name) || row->required_flags & ~given)
        row++;
    return check_usage(row, &arguments, given, error) ? STATUS_USAGE : row->run(&arguments, error);
}

int main(int argc, char **argv) {
    /* Only to learn whether the terminal speaks UTF-8; numbers stay as they are in C. */
    setlocale(LC_CTYPE, "");
    log_setup("gpucachectl", LOG_LEVEL_INFO);

    struct error error = {0};
    int status = run(argc, argv, &error);
    if (status == STATUS_OK)
        status = output_flush(&error);
    if (status != STATUS_OK && error.text[0])
        log_error("%s%s", error.text, status == STATUS_USAGE ? " (see gpucachectl --help)" : "");
    return status;
}
