/* bench-worker ALLOCATOR: one allocator in a process of its own, which bench.py directs.
 *
 * Each line of input is a command with its arguments, separated by tabs. Each gets one line of
 * output: numbers, or "error" or "full" and a text. */
#include <dlfcn.h>
#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "client/ctl/replay/turns.h"
#include "tests/bench/worker.h"

enum { WORDS_MAX = TURN_TRACES_MAX + 2 };

const struct allocator *allocator;
static struct script scripts[TEAM_MAX];
static unsigned script_count;
static struct turns turns;

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("error ", stdout);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    _exit(1);
}

void allocator_failed(int status) {
    const char *text = allocator->last_error ? allocator->last_error() : "out of memory";
    printf("%s %s\n", status == -ENOMEM ? "full" : "error", text);
    _exit(1);
}

void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        fail("no host memory");
    return memory;
}

static void answer(uint64_t first, uint64_t second) {
    printf("%" PRIu64 " %" PRIu64 "\n", first, second);
}

static uint32_t number(const char *word, uint32_t most) {
    char *end;
    const unsigned long value = strtoul(word, &end, 10);
    if (*end || value < 1 || value > most)
        fail("\"%s\" is not a number from 1 to %u", word, most);
    return (uint32_t)value;
}

static uint32_t count_of(const char *word) {
    return number(word, UINT32_MAX);
}

static size_t mebibytes(const char *word) {
    return (size_t)count_of(word) << 20;
}

static void command_become(char **words) {
    const uid_t id = count_of(words[0]);
    if (setgroups(0, NULL) < 0 || setgid(id) < 0 || setuid(id) < 0)
        fail("only root can become another user");
    answer(0, 0);
}

static void command_context(char **words) {
    (void)words;
    const cudaError_t status = cudaSetDevice(0);
    if (status != cudaSuccess)
        fail("no GPU: %s", cudaGetErrorString(status));
    answer(0, 0);
}

static void command_open(char **words) {
    (void)words;
    if (allocator->open)
        check(allocator->open());
    answer(0, 0);
}

static void start(unsigned count, bool on_default_stream) {
    if (script_count)
        fail("a worker takes one workload");
    team_start(scripts, script_count = count, on_default_stream);
    answer(scripts[0].trace.peak_bytes, 0);
}

static void command_hot(char **words) {
    const unsigned threads = number(words[1], TEAM_MAX);
    for (unsigned i = 0; i < threads; i++)
        script_hot(&scripts[i], count_of(words[0]));
    start(threads, strcmp(words[2], "default") == 0);
}

static void command_mix(char **words) {
    script_mix(scripts, count_of(words[0]), count_of(words[1]), count_of(words[2]));
    start(1, false);
}

static void command_events(char **words) {
    const unsigned threads = number(words[1], TEAM_MAX);
    for (unsigned i = 0; i < threads; i++)
        script_events(&scripts[i], count_of(words[0]), i);
    start(threads, false);
}

static void command_mesh(char **words) {
    script_mesh(scripts, count_of(words[0]), count_of(words[1]));
    start(1, false);
}

static struct turns load_trace(struct script *script, const char *path, const char *scale) {
    const size_t count = script_trace(script, path, strtod(scale, NULL));
    return turns_cut(&(struct trace){.operations = script->trace.operations, .count = count});
}

static void command_trace(char **words) {
    turns = load_trace(scripts, words[1], words[0]);
    start(1, false);
}

static void command_peaks(char **words) {
    static struct turns all[TURN_TRACES_MAX];
    uint64_t sum = 0;
    size_t count = 0;
    for (; words[count + 1]; count++) {
        struct script script;
        all[count] = load_trace(&script, words[count + 1], words[0]);
        sum += script.trace.peak_bytes;
        free(script.trace.operations);
        free(script.sizes);
    }
    answer(turns_joint_peak(all, count), sum);
}

/* callgrind is told to start counting anew at this name. */
static void command_run(char **words) {
    (void)words;
    if (!script_count)
        fail("there is no workload");
    const uint64_t elapsed_ns = team_run();
    uint64_t operations = 0;
    for (unsigned i = 0; i < script_count; i++)
        operations += scripts[i].trace.count;
    answer(elapsed_ns, operations);
}

static void command_turn(char **words) {
    const struct turn *turn = &turns.turn[number(words[0], TURN_COUNT) - 1];
    if (!script_count)
        fail("there is no workload");
    answer(team_run_part(turn->begin, turn->end), turn->end - turn->begin);
}

static void command_echo(char **words) {
    answer(time_round_trip(count_of(words[0])), 1);
}

static void command_miss(char **words) {
    answer(time_allocation(count_of(words[0]), count_of(words[1]), true), 1);
}

static void command_cycle(char **words) {
    answer(time_allocation(count_of(words[0]), count_of(words[1]), false), 1);
}

static void command_take(char **words) {
    answer(time_allocation(1, count_of(words[0]), false), 1);
}

static pthread_barrier_t holding;

static void *hold_block(void *size) {
    void *block;
    check(allocator->allocate(&block, (uintptr_t)size, cudaStreamPerThread));
    pthread_barrier_wait(&holding);
    for (;;)
        pause();
    return NULL;
}

static void command_hold(char **words) {
    const unsigned threads = number(words[0], 4096);
    pthread_barrier_init(&holding, NULL, threads + 1);
    for (unsigned i = 0; i < threads; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, hold_block, (void *)(uintptr_t)count_of(words[1])) != 0)
            fail("no more threads");
    }
    pthread_barrier_wait(&holding);
    answer(0, 0);
}

static void command_crowd(char **words) {
    crowd_gather(count_of(words[0]), words[1] ? mebibytes(words[1]) : 0);
    answer(0, 0);
}

static void command_queue(char **words) {
    crowd_queue(count_of(words[0]), mebibytes(words[1]));
    answer(0, 0);
}

static void command_ranks(char **words) {
    size_t refused;
    const uint64_t elapsed_ns =
        time_deadlock(count_of(words[0]), mebibytes(words[1]), mebibytes(words[2]), &refused);
    answer(elapsed_ns, refused);
}

static const struct {
    const char *name;
    size_t arguments;
    void (*run)(char **words);
} commands[] = {
    {"become", 1, command_become}, /* UID */
    {"context", 0, command_context}, {"open", 0, command_open},
    {"hot", 3, command_hot},       /* PAIRS THREADS own|default */
    {"mix", 3, command_mix},       /* PAIRS LIVE LARGEST */
    {"events", 2, command_events}, /* PAIRS THREADS */
    {"mesh", 2, command_mesh},     /* PAIRS LIVE */
    {"trace", 2, command_trace},   /* SCALE PATH: the peak use */
    {"peaks", 2, command_peaks},   /* SCALE PATH...: the joint peak, and the sum of the peaks */
    {"run", 0, command_run},       /* from here on: nanoseconds, and operations */
    {"turn", 1, command_turn},     /* NUMBER */
    {"echo", 1, command_echo},     /* COUNT */
    {"miss", 2, command_miss},     /* COUNT SIZE */
    {"cycle", 2, command_cycle},   /* COUNT SIZE: with no trim */
    {"take", 1, command_take},     /* SIZE */
    {"hold", 2, command_hold},     /* THREADS SIZE: each keeps one block */
    {"crowd", 1, command_crowd},   /* COUNT [IDLE_MIB] */
    {"queue", 2, command_queue},   /* COUNT MIB: each asks for that much */
    {"ranks", 3, command_ranks},   /* COUNT MIB MORE_MIB: nanoseconds, and refusals */
};

static void obey(char *line) {
    char *words[WORDS_MAX + 1] = {0};
    size_t count = 0;
    line[strcspn(line, "\n")] = '\0';
    while (line && count < WORDS_MAX)
        words[count++] = strsep(&line, "\t");
    for (size_t i = 0; i < LENGTH(commands); i++) {
        if (count > commands[i].arguments && strcmp(words[0], commands[i].name) == 0) {
            commands[i].run(words + 1);
            return;
        }
    }
    fail("unknown command, or too few arguments; see tests/bench/worker.c");
}

static void *do_nothing(void *unused) {
    return unused;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* it may be under a gpucachectl run that is killed */
    if (argc != 2)
        fail("usage: bench-worker ALLOCATOR; scripts/bench runs it");
    if (!(allocator = allocator_find(argv[1])))
        fail("%s", dlerror());
    /* glibc's locks are cheaper until a process has had a second thread, as all that use CUDA do.
     */
    pthread_t thread;
    if (pthread_create(&thread, NULL, do_nothing, NULL) == 0)
        pthread_join(thread, NULL);

    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, stdin) > 0;)
        obey(line);
    crowd_disperse();
    _exit(0); /* the peers' destructors would free every block */
}
