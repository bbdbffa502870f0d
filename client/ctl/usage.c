#include "client/ctl/usage.h"

#include "client/ctl/command.h"
#include "client/ctl/replay/turns.h"
#include "common/options.h"

/* man/describe.c reads the table, and has none of the commands. */
#ifdef TABLE_ONLY
#define RUN(function) .run = NULL
#else
#define RUN(function) .run = (function)
#endif

/* clang-format off */

#define JSON \
    {"json", .help = "Print one JSON object, with sizes in bytes.", CLI_IN(json)}
#define MEMORY(words, text) \
    {"memory", "MEMORY", CLI_MEMORY, text, .choices = (words), CLI_IN(memory)}
#define SERVED_MEMORIES "cuda|cuda:0|pinned|host"
#define FILTERS \
    MEMORY(SERVED_MEMORIES, "Only this memory: cuda:N, cuda for every GPU, pinned or host."), \
    {"user", "USER", CLI_USER, "Only this user, by name or number.", CLI_IN(user)}, \
    {"pid", "PID", CLI_PID, "Only this process.", CLI_IN(pid)}
#define SLEEPER \
    {"pid", "PID", CLI_PID, "The process; or a job's gpucachectl, for all its processes.", \
     CLI_IN(pid)}
#define BUFFER_PLACE \
    MEMORY("cuda:0|host", "cuda:N or host, for a name that is in several memories."), \
    {"owner", "USER", CLI_USER, "Whose buffer it is. Default: yours.", CLI_IN(owner)}
#define NEEDS_FILE "a file, or - for standard input"
#define TRACES .operands = {{"FILE", CLI_FILE, 1, TURN_TRACES_MAX}}, .needs = NEEDS_FILE
#define OWN_ONLY "Only an administrator sees other users' processes."

static const struct cli_command commands[] = {
    /* ---- Watching ---- */
    {"stats", .summary = "Show each memory, and who holds how much of it",
     .details = "The largest holder comes first, and the requests that wait come last. "
                OWN_ONLY,
     CLI_FLAGS(JSON,
               {"by", "WHAT", CLI_CHOICE, "Add up by this; by default each process, or client, has a row.",
                .choices = "client|user|cgroup|label", CLI_IN(by)},
               FILTERS),
     .forms = {{RUN(command_stats)}},
     CLI_SECTIONS({"Its words for memory", .terms = CLI_TERMS(
         {"live", "In blocks that a program uses."},
         {"idle", "Held by a program but empty, so another can have them."},
         {"cached", "Kept by the daemon for the next request."},
         {"outside", "Held by programs that do not use gpucache."})}),
     CLI_EXAMPLES({"Who has the first GPU?", "gpucachectl stats --memory cuda:0"},
                  {"One process's blocks, by the labels that it gave them",
                   "gpucachectl stats --by label --pid 4711"})},

    {"top", .summary = "Watch memories, their holders, waiting requests and events",
     .details = "It redraws until you quit. If the output is no terminal, it prints once. " OWN_ONLY,
     CLI_FLAGS({"interval", "TIME", CLI_TEXT, "Between refreshes, at least 100ms. Default: 1s.",
                CLI_IN(interval)},
               FILTERS),
     .forms = {{RUN(command_top)}},
     CLI_SECTIONS({"Keys", .terms = CLI_TERMS(
         {"Up, Down", "Scroll; so do PgUp, PgDn, Home and End, and k, j, b, f, g and G."},
         {"Tab", "Choose the table that scrolls: holders, waiters or events."},
         {"<, >", "Sort by another column; so do Left and Right."},
         {"M, T, P, N", "Sort by bytes held, idle time, priority or pid."},
         {"r", "Reverse the order."},
         {"Space", "Refresh now."},
         {"q", "Quit."})}),
     CLI_EXAMPLES({"One GPU, twice a second", "gpucachectl top --memory cuda:0 --interval 500ms"})},

    {"events", .summary = "List recent refusals, waits and deaths, each with its reason",
     .details = "Look here to learn why a job ran out of memory, or waited. The oldest comes first. "
                "The daemon keeps the last 256 of each kind. " OWN_ONLY,
     CLI_FLAGS(JSON,
               {"follow", .help = "Go on printing new events; with --json, an object a line.",
                CLI_IN(follow)},
               {"kind", "KIND", CLI_CHOICE, "Only these kinds.",
                .choices = "refusal|wait|reclaim|stall|eviction|death|sleep", .is_list = true,
                CLI_IN(kind)},
               {"since", "TIME", CLI_TEXT, "Only those of the last 30s, 10min or 2h, say.",
                CLI_IN(since)},
               FILTERS),
     .forms = {{RUN(command_events)}},
     CLI_SECTIONS({"Kinds", .terms = CLI_TERMS(
         {"refusal", "A request for memory failed."},
         {"wait", "A request began to wait for memory, got it, or was cancelled."},
         {"reclaim", "A process was asked to give idle memory back."},
         {"stall", "A process owes the daemon an answer, and does not run."},
         {"eviction", "A named buffer was removed to make room."},
         {"death", "A process ended while it held memory."},
         {"sleep", "Live GPU memory went to the host, or came back."})}),
     CLI_EXAMPLES({"What went wrong for alice?",
                   "gpucachectl events --kind refusal,death --user alice --since 2h"})},

    {"doctor", .summary = "Check the daemon, the driver and each GPU, and say what to fix",
     .details = "Run it as the user, and in the container or job, that has the trouble. It takes "
                "2 MiB of each memory for a moment, to write and read it. The exit status is that "
                "of the first check that fails; warnings leave it 0.",
     CLI_FLAGS(JSON),
     .forms = {{RUN(command_doctor)}},
     CLI_EXAMPLES({"Why does my program not find the daemon?", "gpucachectl doctor"})},

    {"metrics", .summary = "Print totals in Prometheus's text format",
     .details = "With no daemon it prints gpucache_up 0, and the exit status is 3. "
                "gpucache-exporter serves the same totals over HTTP.",
     CLI_FLAGS({"by", "WHAT", CLI_CHOICE, "Add series for who holds the memory.",
                .choices = "user|cgroup|client", CLI_IN(by)}),
     .forms = {{RUN(command_metrics)}},
     CLI_EXAMPLES({"A file for the node exporter", "gpucachectl metrics --by user > gpucache.prom"})},

    /* ---- Jobs ---- */
    {"run", .summary = "Run a command within a limit, once its memory is free",
     .details = "The command and its children are a job. All that they allocate on a GPU counts "
                "against the job's limit and reservation, whether or not they know of gpucache, "
                "and they see the limit as the GPU's size. A size is like 512MiB or 30GiB, or 50% "
                "of the daemon's capacity.\n"
                "A daemon must be running; with --preload, --swap or --torch one is started if "
                "need be. Signals are passed on to the command, and the exit status is the "
                "command's: 127 if it is not found, and 126 if it cannot be run.",
     CLI_FLAGS({"limit", "SIZE", CLI_TEXT, "The most that the job may hold.", CLI_IN(limit)},
               {"reserve", "SIZE", CLI_TEXT,
                "Wait until this much is free, and keep it for the job until it ends.",
                CLI_IN(reserve)},
               {"wait", "TIME", CLI_TEXT,
                "Wait only this long for the reservation, such as 10min, and then exit with 4. "
                "Default: forever.", CLI_IN(wait)},
               {"memory", "MEMORY", CLI_MEMORY,
                "Where the sizes apply: cuda:N, pinned, host, or any for the GPU with most room. A "
                "job that names GPUs sees only those. Default: the limit is on each GPU and the "
                "reservation on cuda:0; with no GPU, both are on host.",
                .choices = "any|cuda:0|pinned|host", .is_list = true, CLI_IN(memory)},
               {"priority", "N", CLI_TEXT,
                "From -1000 to 1000; of requests that wait, a higher one is served first. Default: "
                "0, or what the daemon's settings give you.", CLI_IN(priority)},
               {"preload", .help = "Also cache the command's cudaMalloc and cudaFree.",
                CLI_IN(preload)},
               {"swap", .help = "Let the job's live GPU memory move to the host while others need "
                                "the room. It takes the place of --preload.", CLI_IN(swap)},
               {"torch", .help = "Make gpucache PyTorch's allocator in each Python that the command "
                                 "starts. That Python needs the gpucache package, unless this "
                                 "gpucachectl came in a wheel.", CLI_IN(torch)}),
     .forms = {{RUN(command_run), .operands = {{"COMMAND", CLI_COMMAND, 1, SIZE_MAX}},
                .needs = "a command to run, after --"}},
     CLI_EXAMPLES({"Start once 20 GiB are free, and never take more than 30",
                   "gpucachectl run --reserve 20GiB --limit 30GiB -- python train.py"},
                  {"On whichever GPU first has the room",
                   "gpucachectl run --memory any --reserve 10GiB -- ./solver input.dat"},
                  {"A server that makes way while it is idle",
                   "gpucachectl run --swap -- python serve.py"})},

    {"sleep", .summary = "Move a process's live GPU memory to the host",
     .details = "The process must run under \"gpucachectl run --swap\", or have a pool with swap=on "
                "that it has put to sleep. Its memory comes back, at the same addresses, when it "
                "next needs it. This returns once the memory has moved, and is for the process's "
                "user and for administrators.",
     CLI_FLAGS(SLEEPER),
     .forms = {{RUN(command_sleep), .selector = "pid"}},
     CLI_EXAMPLES({"Free the GPU of a server that is not in use", "gpucachectl sleep --pid 4711"})},

    {"wake", .summary = "Bring a sleeping process's memory back to the GPU",
     .details = "A process wakes by itself when it needs its memory, so this only saves it the "
                "wait. It returns once all is back, and fails if there is no room.",
     CLI_FLAGS(SLEEPER),
     .forms = {{RUN(command_wake), .selector = "pid"}},
     CLI_EXAMPLES({"Before requests arrive", "gpucachectl wake --pid 4711"})},

    /* ---- Named buffers ---- */
    {"buffers", .summary = "List named buffers",
     .details = "A named buffer is filled once, stays with the daemon, and is read by many "
                "processes. This lists yours, and those of others that you may open.",
     CLI_FLAGS(JSON),
     .forms = {{RUN(command_buffers)}},
     CLI_EXAMPLES({"Their names alone", "gpucachectl buffers --json | jq -r '.buffers[].name'"})},

    {"put", .summary = "Publish a file as a named buffer",
     .details = "FILE may be - for standard input. A pipe is read into RAM first, so give large "
                "data as a file. It fails if you have a buffer of that name in that memory.",
     CLI_FLAGS(MEMORY("cuda:0|host", "cuda:N or host. Default: host."),
               {"mode", "MODE", CLI_CHOICE, "Who may open it, as for a file; by default only you.",
                .choices = BUFFER_MODES, CLI_IN(mode)},
               {"ttl", "TIME", CLI_TEXT, "Remove it after this time, such as 12h. Default: never.",
                CLI_IN(ttl)},
               {"evictable", .help = "Remove it when memory is short and nobody has it open.",
                CLI_IN(evictable)},
               {"metadata", "TEXT", CLI_TEXT, "Up to 4096 bytes that readers get with it.",
                .may_be_empty = true, CLI_IN(metadata)}),
     .forms = {{RUN(command_put), .operands = {{"NAME", CLI_TEXT, 1, 1}, {"FILE", CLI_FILE, 1, 1}},
                .needs = "a name and " NEEDS_FILE, .at_most = "a name and one file"}},
     CLI_EXAMPLES({"On a GPU, for all users, for half a day",
                   "gpucachectl put --memory cuda:0 --mode 0644 --ttl 12h weights model.bin"})},

    {"get", .summary = "Copy a named buffer to a file",
     .details = "With no FILE, or with -, it writes to standard output. A file is replaced only by "
                "a whole copy.",
     CLI_FLAGS(BUFFER_PLACE,
               {"wait", "TIME", CLI_TEXT,
                "Wait this long for it to be published, such as 30s or forever. Default: 0.",
                CLI_IN(wait)}),
     .forms = {{RUN(command_get), .operands = {{"NAME", CLI_BUFFER, 1, 1}, {"FILE", CLI_FILE, 0, 1}},
                .needs = "a buffer's name", .at_most = "a name and one file"}},
     CLI_EXAMPLES({"Save a buffer", "gpucachectl get weights copy.bin"},
                  {"Check another user's", "gpucachectl get --owner alice weights | sha256sum"})},

    {"rm", .summary = "Remove named buffers",
     .details = "A process that has one open keeps it until it closes it. After a failure this "
                "goes on with the next name.",
     CLI_FLAGS(BUFFER_PLACE,
               {"cgroup", "PATH", CLI_TEXT,
                "Remove all that were published in this cgroup or below it, each once it is "
                "unused: yours, or for an administrator everybody's.", CLI_IN(cgroup)}),
     .forms = {{RUN(command_remove), .flags = "memory|owner",
                .operands = {{"NAME", CLI_BUFFER, 1, SIZE_MAX}}, .needs = "a buffer's name"},
               {RUN(command_remove_cgroup), .selector = "cgroup", .flags = ""}},
     CLI_EXAMPLES({"One buffer", "gpucachectl rm weights"},
                  {"What a Slurm job has left",
                   "gpucachectl rm --cgroup /system.slice/slurmstepd.scope/job_42"})},

    /* ---- The daemon ---- */
    {"limit", .summary = "List or set limits and reservations",
     .details = "Without --limit and --reserve it lists them. To set one, say whose it is with one "
                "of the first six options; that needs an administrator. What is set here overrides "
                "the daemon's file, and lasts through reloads and restarts until it is set to "
                "none.",
     CLI_FLAGS({"user", "USER", CLI_USER, "All processes of this user, by name or number.",
                CLI_IN(user)},
               {"group", "GROUP", CLI_GROUP, "All processes in this group, by name or number.",
                CLI_IN(group)},
               {"cgroup", "PATH", CLI_TEXT, "All processes in this cgroup and below it.",
                CLI_IN(cgroup)},
               {"pid", "PID", CLI_PID, "This process, for as long as it runs.", CLI_IN(pid)},
               {"each-user", .help = "Each user who has no limit of their own.", CLI_IN(each_user)},
               {"each-client", .help = "Each process that has no limit of its own.",
                CLI_IN(each_client)},
               {"limit", "SIZE", CLI_TEXT,
                "The most that they may hold: a size such as 30GiB, a share of the capacity such "
                "as 50%, or none.", CLI_IN(limit)},
               {"reserve", "SIZE", CLI_TEXT, "What nobody else may take, in the same forms.",
                CLI_IN(reserve)},
               MEMORY(SERVED_MEMORIES "|gpus",
                      "cuda:N, pinned or host; or gpus, for a limit on all GPUs together. Default: "
                      "each GPU, or host if there is none."),
               JSON),
     .forms = {{RUN(command_limit)}},
     CLI_EXAMPLES({"Nobody gets more than half of a GPU", "gpucachectl limit --each-user --limit 50%"},
                  {"Keep room for a team",
                   "gpucachectl limit --group vision --memory cuda:0 --reserve 20GiB"},
                  {"Remove a limit", "gpucachectl limit --user 1000 --limit none"})},

    {"trim", .summary = "Give idle memory back to the driver now",
     .details = "It frees the daemon's cache, the programs' idle memory, and the caches of PyTorch "
                "and CuPy where they can be asked. Live memory stays. Use it before you start a "
                "program that does not go through gpucache.",
     CLI_FLAGS(JSON,
               MEMORY(SERVED_MEMORIES,
                      "Only this memory: cuda:N, cuda for every GPU, pinned or host."),
               {"cache-only", .help = "Free only the daemon's cache, and ask no program.",
                CLI_IN(cache_only)}),
     .forms = {{RUN(command_trim)}},
     CLI_EXAMPLES({"One GPU", "gpucachectl trim --memory cuda:0"})},

    {"probe", .summary = "Check that the daemon can allocate, for a health check",
     .details = "It fails unless the daemon serves a GPU and can allocate 2 MiB there; a GPU that "
                "is merely full passes. It reclaims nothing, and needs no CUDA itself.",
     CLI_FLAGS(MEMORY(SERVED_MEMORIES,
                      "cuda:N, cuda for every GPU, pinned or host. Default: the GPUs that the "
                      "daemon is using, or else the first.")),
     .forms = {{RUN(command_probe)}},
     CLI_EXAMPLES({"Every GPU", "gpucachectl probe --memory cuda"})},

    {"reload", .summary = "Have the daemon read its settings again",
     .details = "It returns once they are in force. If the file is bad, it prints the line and the "
                "fix and exits with 2, and the old settings stay. It needs an administrator.",
     .forms = {{RUN(command_reload)}},
     CLI_EXAMPLES({"After editing /etc/gpucache/gpucached.conf", "gpucachectl reload"})},

    {"stop", .summary = "Stop the daemon, and wait until it has ended",
     .details = "Running programs keep their blocks, and connect to the next daemon. It needs an "
                "administrator. Under systemd use systemctl, as a socket unit would start the "
                "daemon again.",
     .forms = {{RUN(command_stop)}},
     CLI_EXAMPLES({"A daemon of your own", "gpucachectl --socket /tmp/test.sock stop"})},

    /* ---- Traces ---- */
    {"replay", .summary = "Replay allocation traces, to draw them or to size a GPU",
     .details = "It makes a trace's allocations and frees through the library, as fast as it can "
                "and with no kernels, and reports the memory and the time that they took.\n"
                "A trace is a CSV log of RMM's, plain or xz, or - for standard input. A program "
                "that uses gpucache records one with GPUCACHE_OPTIONS=trace=PATH.",
     CLI_FLAGS(JSON,
               MEMORY("cuda:0|managed:0|pinned|host",
                      "cuda:N, managed:N, pinned or host. Default: cuda:0, or host if there is no "
                      "GPU."),
               {"options", "NAME=VALUE", CLI_POOL_OPTION,
                "The pool's options, such as policy=bins,wait_ms=500; see gpucache(7).",
                .is_list = true, .may_be_empty = true, CLI_IN(options)},
               {"passes", "N", CLI_COUNT, "Replay N times on the same pool.", .max = PASSES_MAX,
                CLI_IN(passes)},
               {"plot", "FILE", CLI_FILE, "Draw the bytes in use and held over time, as SVG.",
                CLI_IN(plot)},
               {"take-turns", .help = "Replay the traces as jobs that share one memory and are busy "
                                      "at different times: each in a process, one at a time."},
               {"fit", .help = "Find the smallest memory for each trace, and for all taking turns, "
                               "under each policy or the one in --options. It needs no GPU and no "
                               "daemon."}),
     .forms = {{RUN(command_replay), .flags = "json|memory|options|passes|plot",
                .operands = {{"FILE", CLI_FILE, 1, 1}}, .needs = NEEDS_FILE,
                .at_most = "one file, or more with --take-turns"},
               {RUN(command_take_turns), .selector = "take-turns",
                .flags = "json|memory|options|plot", TRACES},
               {RUN(command_fit), .selector = "fit", .flags = "json|options|passes", TRACES}},
     CLI_EXAMPLES({"Twice, to see the second pass served from the cache",
                   "gpucachectl replay --memory host --passes 2 log.dev0.csv"},
                  {"Draw two jobs on one GPU",
                   "gpucachectl replay --take-turns --plot turns.svg train.csv serve.csv"},
                  {"How large must that GPU be?",
                   "gpucachectl replay --fit --options policy=pool train.csv serve.csv"})},

    {"inspect", .summary = "Check allocation traces, and show the memory that they use",
     .details = "It reads the same files as replay, allocates nothing, and needs no daemon.",
     CLI_FLAGS(JSON),
     .forms = {{RUN(command_inspect), TRACES}},
     CLI_EXAMPLES({"A trace's peak", "gpucachectl inspect log.dev0.csv"})},
    {0},
};

const struct cli_program ctl_usage = {
    .main = {
        "gpucachectl", .summary = "Watch and control gpucached, run jobs under it, and replay traces",
        .details = "\"gpucachectl COMMAND --help\" explains one command, with examples.\n"
                   "A memory is cuda:N for a GPU, pinned or host. In run, replay, doctor and the "
                   "commands on buffers, N follows your CUDA_VISIBLE_DEVICES; in the others it is "
                   "the daemon's number. A time needs its unit, as in 500ms, 30s, 10min or 2h.\n"
                   "An administrator is root or the daemon's user, outside a container, or a member "
                   "of the daemon's admin_group.",
        CLI_FLAGS({"socket", "PATH", CLI_FILE,
                   "The daemon's socket. Default: $GPUCACHE_SOCKET, or else that of your own daemon "
                   "and then the node's.", CLI_IN(socket)}),
        CLI_EXAMPLES({"Who holds the memory?", "gpucachectl stats"},
                     {"Run a program within 20 GiB", "gpucachectl run --limit 20GiB -- ./solver"},
                     {"Why did it run out?", "gpucachectl events --since 10min"},
                     {"Would two recorded jobs fit together?",
                      "gpucachectl replay --take-turns train.csv serve.csv"})},
    .commands = commands,
    .exit_statuses = CLI_TERMS({"0", "Done"},
                               {"1", "Any other failure"},
                               {"2", "Wrong usage"},
                               {"3", "No daemon, or no such memory"},
                               {"4", "Out of memory, or over a limit"},
                               {"5", "A bad input file"},
                               {"6", "Not permitted"}),
};

/* clang-format on */
