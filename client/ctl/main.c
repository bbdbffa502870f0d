/* gpucachectl's command line. */
#include <errno.h>
#include <getopt.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/command.h"
#include "client/ctl/turns.h"
#include "common/log.h"

/* Above every character, so that getopt's own answers cannot be taken for one. */
enum flag {
    FLAG_SOCKET = 1 << 8,
    FLAG_HELP = 1 << 9,
    FLAG_VERSION = 1 << 10,
    FLAG_JSON = 1 << 11,
    FLAG_MEMORY = 1 << 12,
    FLAG_CACHE_ONLY = 1 << 13,
    FLAG_OPTIONS = 1 << 14,
    FLAG_PASSES = 1 << 15,
    FLAG_TAKE_TURNS = 1 << 16,
};

static const struct flag_spec {
    enum flag flag;
    const char *name, *value, *help;
} flag_specs[] = {
    {FLAG_SOCKET, "socket", "PATH", "the daemon's socket (default: GPUCACHE_SOCKET, or your own)"},
    {FLAG_JSON, "json", NULL, "print one JSON object; sizes are in bytes"},
    {FLAG_MEMORY, "memory", "M",
     "cuda:N, pinned or host (default: trim all; replay cuda:0, or host)"},
    {FLAG_CACHE_ONLY, "cache-only", NULL, "leave the clients' idle segments alone"},
    {FLAG_OPTIONS, "options", "S", "the pool's options, such as wait_ms=500,daemon=require"},
    {FLAG_PASSES, "passes", "N", "replay N times on the same pool"},
    {FLAG_TAKE_TURNS, "take-turns", NULL, "run each trace in its own process, one at a time"},
    {FLAG_HELP, "help", NULL, "print this help"},
    {FLAG_VERSION, "version", NULL, "print the version"},
};

/* The first row with the name, whose required flags were given, is chosen. */
static const struct command {
    const char *name;
    int (*run)(const struct arguments *arguments, struct error *error);
    unsigned required_flags, optional_flags;
    size_t files_max; /* a command that takes files needs at least one */
    const char *help, *example;
} commands[] = {
    {"stats", command_stats, 0, FLAG_JSON, 0, "Show each memory, and who holds how much of it.",
     "stats --json"},
    {"trim", command_trim, 0, FLAG_JSON | FLAG_MEMORY | FLAG_CACHE_ONLY, 0,
     "Give idle memory back to the driver now.", "trim --memory cuda:0"},
    {"replay", command_take_turns, FLAG_TAKE_TURNS, FLAG_JSON | FLAG_MEMORY | FLAG_OPTIONS,
     TURN_TRACES_MAX, "Replay several RMM logs as jobs that share one memory.",
     "replay --take-turns examples/traces/*.csv.xz"},
    {"replay", command_replay, 0, FLAG_JSON | FLAG_MEMORY | FLAG_OPTIONS | FLAG_PASSES, 1,
     "Replay an RMM allocation log: plain, xz, or - for standard input.",
     "replay --memory host --passes 2 log.dev0.csv"},
    {"inspect", command_inspect, 0, FLAG_JSON, TURN_TRACES_MAX,
     "Check RMM logs and show the memory they use; needs no daemon.", "inspect log.dev0.csv"},
};

static void print_flags(unsigned flags, const char *open, const char *close) {
    for (const struct flag_spec *spec = flag_specs; spec < flag_specs + LENGTH(flag_specs); spec++)
        if (flags & spec->flag)
            printf(" %s--%s%s%s%s", open, spec->name, spec->value ? " " : "",
                   spec->value ? spec->value : "", close);
}

static void print_help(void) {
    puts("Usage: gpucachectl [--socket PATH] COMMAND\n\n"
         "Watches and controls gpucached, and replays allocation traces through it.\n\nCommands:");
    for (const struct command *row = commands; row < commands + LENGTH(commands); row++) {
        printf("  %s", row->name);
        print_flags(row->required_flags, "", "");
        print_flags(row->optional_flags, "[", "]");
        printf("%s%s\n      %s\n", row->files_max ? " FILE" : "", row->files_max > 1 ? "..." : "",
               row->help);
    }
    puts("\nOptions:");
    for (size_t i = 0; i < LENGTH(flag_specs); i++) {
        const struct flag_spec *spec = &flag_specs[i];
        printf("  --%s %-*s %s\n", spec->name, 11 - (int)strlen(spec->name),
               spec->value ? spec->value : "", spec->help);
    }
    puts("\nExamples:");
    for (size_t i = 0; i < LENGTH(commands); i++)
        printf("  gpucachectl %s\n", commands[i].example);
    puts("\nExit status: 0 done, 1 failed, 2 wrong usage, 3 no daemon or no such memory,\n"
         "4 out of memory, 5 bad input file.");
}

static int parse_passes(const char *text, unsigned *passes, struct error *error) {
    char *end;
    const long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > PASSES_MAX)
        return error_set(error, STATUS_USAGE, "--passes takes a number from 1 to %d, not \"%s\"",
                         PASSES_MAX, text);
    *passes = (unsigned)value;
    return STATUS_OK;
}

static int parse_flags(int argc, char **argv, struct arguments *arguments, unsigned *given,
                       struct error *error) {
    struct option options[LENGTH(flag_specs) + 1] = {0};
    for (size_t i = 0; i < LENGTH(flag_specs); i++)
        options[i] = (struct option){.name = flag_specs[i].name,
                                     .has_arg = flag_specs[i].value != NULL,
                                     .val = (int)flag_specs[i].flag};

    for (int flag; (flag = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (flag == ':')
            return error_set(error, STATUS_USAGE, "%s needs a value", argv[optind - 1]);
        if (flag == '?' && optopt > 0 && optopt < FLAG_SOCKET)
            return error_set(error, STATUS_USAGE, "unknown option -%c", optopt);
        if (flag == '?')
            return error_set(error, STATUS_USAGE, "unknown option %s", argv[optind - 1]);
        *given |= flag == 'h' ? FLAG_HELP : (unsigned)flag;
        if (flag == FLAG_SOCKET)
            arguments->socket = optarg;
        else if (flag == FLAG_MEMORY)
            arguments->memory = optarg;
        else if (flag == FLAG_OPTIONS)
            arguments->options = optarg;
        else if (flag == FLAG_PASSES && parse_passes(optarg, &arguments->passes, error))
            return STATUS_USAGE;
    }
    arguments->json = *given & FLAG_JSON;
    arguments->cache_only = *given & FLAG_CACHE_ONLY;
    return STATUS_OK;
}

static int check_usage(const struct command *command, const struct arguments *arguments,
                       unsigned given, struct error *error) {
    const unsigned stray =
        given & ~(FLAG_SOCKET | command->required_flags | command->optional_flags);
    for (size_t i = 0; i < LENGTH(flag_specs); i++)
        if (stray & flag_specs[i].flag)
            return error_set(error, STATUS_USAGE, "%s%s does not take --%s", command->name,
                             command->required_flags ? " in this form" : "", flag_specs[i].name);

    if (command->files_max == 0 && arguments->file_count > 0)
        return error_set(error, STATUS_USAGE, "%s takes no argument, but got \"%s\"", command->name,
                         arguments->files[0]);
    if (command->files_max > 0 && arguments->file_count == 0)
        return error_set(error, STATUS_USAGE, "%s needs a file, or - for standard input",
                         command->name);
    if (arguments->file_count > command->files_max)
        return error_set(error, STATUS_USAGE, "%s takes at most %zu file%s", command->name,
                         command->files_max,
                         command->files_max == 1 ? ", or more with --take-turns" : "s");
    return STATUS_OK;
}

static int run(int argc, char **argv, struct error *error) {
    struct arguments arguments = {0};
    unsigned given = 0;
    if (parse_flags(argc, argv, &arguments, &given, error))
        return STATUS_USAGE;
    if (given & FLAG_HELP || (optind < argc && strcmp(argv[optind], "help") == 0)) {
        print_help();
        return STATUS_OK;
    }
    if (given & FLAG_VERSION) {
        puts("gpucachectl " GPUCACHE_BUILD_VERSION);
        return STATUS_OK;
    }
    if (optind >= argc)
        return error_set(error, STATUS_USAGE, "name a command, such as stats");

    arguments.files = argv + optind + 1;
    arguments.file_count = (size_t)(argc - optind - 1);
    for (const struct command *row = commands; row < commands + LENGTH(commands); row++) {
        if (strcmp(row->name, argv[optind]) != 0 || row->required_flags & ~given)
            continue;
        if (check_usage(row, &arguments, given, error))
            return STATUS_USAGE;
        return row->run(&arguments, error);
    }
    return error_set(error, STATUS_USAGE, "unknown command \"%s\"", argv[optind]);
}

int main(int argc, char **argv) {
    /* Only to learn whether the terminal speaks UTF-8; numbers stay as they are in C. */
    setlocale(LC_CTYPE, "");
    log_setup("gpucachectl", LOG_LEVEL_INFO);

    struct error error = {0};
    int status = run(argc, argv, &error);
    if (status == STATUS_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = error_set(&error, STATUS_FAILED, "cannot write the output: %s", strerror(errno));
    if (status != STATUS_OK)
        log_error("%s%s", error.text, status == STATUS_USAGE ? " (see gpucachectl --help)" : "");
    return status;
}
