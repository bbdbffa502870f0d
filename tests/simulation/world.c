/* Chance: what happens next, how time passes, and how a run begins and ends. */
#include "tests/simulation/world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "tests/simulation/fiber.h"

enum { DRAIN_MS_MAX = 60000, DRAIN_STEP_MS = 250, TIMER_SLACK_MS = 8 };

enum { DEADLOCK_FOUND_MS = 1500, DECAY_MS = 8000 }; /* each with time to spare */

struct world world;
struct happenings seen;

static struct {
    struct error what;
    const char *file;
    unsigned line;
} failure;

static _Noreturn void abandon(struct process *process) {
    if (process)
        printf("In place %u.\n", process->place);
    world_print_seed();
    test_abandon(failure.what.text, failure.file, failure.line);
}

void world_print_seed(void) {
    printf("At step %" PRIu64 ". To see it alone: TEST_SEED=%" PRIu64 " TEST_TRACE=1\n", world.step,
           world.seed);
}

void world_fail(const char *what, const char *file, unsigned line) {
    error_set(&failure.what, 0, "%s", what);
    failure.file = file;
    failure.line = line;
    if (world.running) /* CUnit cannot jump from another stack */
        fiber_leave(abandon);
    abandon(NULL);
}

void world_trace(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("step %" PRIu64 ", %" PRIu64 " ms: ", world.step, world.now_ms);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

uint64_t any_wait_ms(void) {
    static const uint64_t waits_ms[] = {0, 0, 0, 0, 0, 30, 30, 400, 3000, TIME_NEVER, TIME_NEVER};
    return world.is_crowded && below(2) ? 3000 : ANY_OF(waits_ms);
}

void *world_new(size_t size) {
    void *memory = calloc(1, size);
    EXPECT(memory);
    return memory;
}

static void choose_options(uint64_t capacity) {
    static const char *const settings[] = {"", "headroom=48MiB",
                                           "idle_ms=50,cache_idle_ms=300,context_idle_ms=20",
                                           "max_cached_bytes=12MiB"};
    for (struct options *options = world.options; options < world.options + MEMORIES; options++) {
        struct error error;
        options_init(options);
        EXPECT(options_parse(options, SCOPE_MEMORY, "headroom=0,lease_timeout_ms=5000", &error) ==
               0);
        EXPECT(options_parse(options, SCOPE_MEMORY, ANY_OF(settings), &error) == 0);
        options->capacity = capacity;
        options->priority_step_ms = (uint64_t)world.step_ms;
    }
}

static void reload(void) {
    choose_options(below(2) ? CAPACITY : CAPACITY / 4 * (1 + below(3)));
    daemon_reload();
}

void world_begin(uint64_t seed) {
    static const uint64_t slices[] = {200, 200, 200, 10, 10, 3};
    world = (struct world){
        .seed = seed, .random = seed, .now_ms = 1000000, .is_tracing = getenv("TEST_TRACE")};
    log_setup("simulation", world.is_tracing ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR);
    world.has_faults = below(5) < 3;
    world.has_outsiders = world.has_faults || below(2);
    world.slice = ANY_OF(slices);
    world.has_rules = below(3);
    world.has_buffers = below(3);
    world.has_pages = below(2);
    if ((world.is_crowded = !world.has_outsiders && below(4)))
        world.has_rules = true;
    world.has_sleep = below(3) == 0;
    world.step_ms = below(2) ? 10 : 1000;
    list_init(&world.settings);
    for (enum journal_kind kind = 0; kind < JOURNAL_KINDS; kind++)
        list_init(&world.journals[kind]);
    list_init(&world.processes);
    list_init(&world.records);
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        list_init(&world.jobs[memory]);
    if (world.has_outsiders && !world.has_faults)
        world.outsiders[0] = DEVICE_BYTES - below(CAPACITY / 2);
    choose_options(world.is_crowded || world.has_sleep ? CAPACITY / 2 : CAPACITY);
    ledger_reset();
    for (uint64_t rules = world.has_rules ? below(16) : 0; rules > 0; rules--)
        operator_configure();
    daemon_start();
}

/* ---- Time ---- */

static bool hear(struct process *process) {
    return !process->is_unheard && daemon_read(process);
}

/* Runs all threads, delivers all letters and does all jobs, in no time. */
static void settle(void) {
    for (unsigned turns = 0, busy = 1; busy; turns++) {
        EXPECT(turns < 10000); /* or something spins */
        daemon_advance();
        busy = 0;
        for (unsigned memory = 0; memory < MEMORIES; memory++)
            busy += driver_run(memory);
        FOR_EACH_PROCESS (process) {
            for (unsigned slices = 0; slices < 8 && process_run(process); slices++)
                busy++;
            busy += hear(process);
        }
    }
}

/* Timers are a little late, so that several share a pass. */
static uint64_t next_timer_ms(void) {
    uint64_t next_ms = TIME_NEVER;
    FOR_EACH_PROCESS (process)
        next_ms = min_u64(next_ms, fibers_ready_ms(process));
    return time_after(next_ms, TIMER_SLACK_MS);
}

/* The daemon is never late, since its deadlines are judged; all else may be. */
static void pass_time(uint64_t duration_ms, bool is_all_prompt) {
    const uint64_t end_ms = world.now_ms + duration_ms;
    for (;;) {
        if (is_all_prompt)
            settle();
        else
            daemon_advance();
        if (world.now_ms == end_ms)
            return;
        world.now_ms =
            min_u64(world.wake_ms, min_u64(end_ms, is_all_prompt ? next_timer_ms() : end_ms));
        if (world.broker)
            broker_set_time(world.broker, world.now_ms);
    }
}

/* ---- Faults ---- */

static void mend_driver(void) {
    world.is_driver_stalled = false;
    world.driver_error = 0;
}

static void stop_daemon(void) {
    const bool is_crash = below(2);
    struct process *sleeper = world.places[below(WORKERS)];
    if (sleeper && below(2))
        sleeper->is_stopped = true;
    daemon_stop(is_crash);
    ++*(is_crash ? &seen.crash : &seen.restart);
}

static void cause_a_fault(struct process *process) {
    const uint64_t dice = below(100);
    TRACE("place %u meets fault %" PRIu64, process->place, dice);
    if (dice < 20) {
        process_kill(process);
        process->has_vanished = is_worker(process) && below(4) == 0;
        ++*(process->has_vanished ? &seen.exec : &seen.kill);
    } else if (dice < 40) {
        socket_break(process, below(2));
        seen.broken_socket++;
    } else if (dice < 55) {
        process->is_stopped = true;
        seen.stop++;
    } else if (dice < 62) {
        process->is_stingy = true;
    } else if (dice < 72) {
        world.is_driver_stalled = true;
        seen.driver_stall++;
    } else if (dice < 85) {
        world.driver_error = below(4) ? -EIO : -ENOMEM;
    } else if (dice < 93) {
        process->is_unheard = true;
    } else if (world.broker) {
        stop_daemon();
    }
}

static void move_outsiders(void) {
    const uint64_t memory = below(4) == 0;
    world.outsiders[memory] = below(3) ? below(DEVICE_BYTES) : 0;
    TRACE("outsiders have %s of %s", BYTES(world.outsiders[memory]), devices[memory].name);
}

static void mend_process(struct process *process) {
    process->is_stopped = process->is_stingy = process->is_unheard = false;
    if (process->is_alive)
        return;
    if (!process->has_vanished)
        daemon_bury(process);
    if (process->client || process->is_absent || !list_is_empty(&process->outbox))
        return;
    daemon_drop_page(process);
    world.places[process->place] = NULL;
}

static void end_process(struct process *process) {
    process_kill(process);
    mend_process(process);
}

/* ---- Steps ---- */

/* The first process from a random place on for which there is something to do. */
static void do_any(bool (*step)(struct process *)) {
    const uint64_t first = below(PLACES);
    for (unsigned i = 0; i < PLACES; i++) {
        struct process *process = world.places[(first + i) % PLACES];
        if (process && step(process))
            return;
    }
}

static void act(struct process *process) {
    const uint64_t dice = below(1000);
    if (!process->is_alive || process->is_stopped) {
        if (dice < 100 || !world.has_faults)
            mend_process(process);
    } else if (dice < (world.is_crowded && is_worker(process) && process->calls == 0 ? 60 : 2)) {
        end_process(process);
    } else if (dice < 15 && world.has_faults) {
        cause_a_fault(process);
    } else if (dice < 30) {
        mend_process(process);
    } else if (dice < 40) {
        process->is_interrupted = true;
    } else {
        process_give_turn(process);
    }
}

static void change_the_node(void) {
    const uint64_t dice = below(15);
    if (!world.broker)
        daemon_start();
    else if (dice < 2 && world.has_rules && !world.is_crowded)
        reload();
    else if (dice == 2 && world.has_outsiders)
        move_outsiders();
    else if (dice == 3 && world.has_faults && world.has_rules)
        stop_daemon();
    else
        mend_driver();
}

void world_step(void) {
    const uint64_t dice = below(1000);
    const unsigned place = (unsigned)below(below(2) ? WORKERS : PLACES);
    world.step++;
    if (!world.places[place])
        process_start(place);
    else if (dice < 330)
        act(world.places[place]);
    else if (dice < 500)
        do_any(hear);
    else if (dice < 820)
        do_any(process_run);
    else if (dice < 920)
        (void)(driver_run((unsigned)below(MEMORIES)) || driver_run(0));
    else if (dice < 935)
        change_the_node();
    else if (dice < 970)
        pass_time(1 + below(3), false);
    else
        pass_time(below(30) ? below(20) : below(1500), !world.has_faults || below(3) == 0);
    /* The daemon often takes in several events before it decides. */
    if (below(3))
        daemon_advance();
    daemon_check();
}

/* ---- The end of a run ---- */

static bool asks_for_memory(const struct process *process) {
    LIST_FOR_EACH (struct ask, ask, &process->asks, link)
        if (ask->least)
            return true;
    return false;
}

/* Itself, or through the writer of a buffer. */
static bool waits_for_memory(const struct ask *ask) {
    return ask->least || (names_awaited_writer(ask) && asks_for_memory(names_awaited_writer(ask)));
}

/* Alone, so that what it frees can be judged. */
static void trim_and_exit(struct process *process) {
    const unsigned long turns = process->turns;
    process->must_leave = true;
    for (const uint64_t end_ms = world.now_ms + DRAIN_MS_MAX; process->is_alive;) {
        EXPECT(world.now_ms < end_ms);
        if (process->turns == turns)
            process_give_turn(process);
        pass_time(TIMER_SLACK_MS, true);
    }
}

/* Ends it if all that it could do is to hold others up. Returns whether it has a call or a request
 * that must come to an end. */
static bool hold_on_or_end(struct process *process) {
    unsigned without_hope = 0, for_buffers = 0, for_memory = 0, with_hope = 0;
    LIST_FOR_EACH (struct ask, ask, &process->asks, link) {
        with_hope += ask->least && !shares_are_hopeless(ask);
        without_hope += ask->least && shares_are_hopeless(ask);
        for_buffers += ask->message->body_case == WIRE__MESSAGE__BODY_OPEN_BUFFER;
        for_memory += waits_for_memory(ask);
    }
    const bool has_hope = with_hope > 0 || process->calls > without_hope + for_buffers;
    if (!world.has_faults && is_worker(process) && process->is_alive && process->calls == 0)
        trim_and_exit(process);
    else if (!has_hope && for_memory == 0)
        process_kill(process);
    process->has_vanished = false;
    mend_process(process);
    return process->is_alive && has_hope;
}

static void let_idle_memory_decay(void) {
    unsigned resting = 0;
    pass_time(DRAIN_STEP_MS, true);
    FOR_EACH_PROCESS (process)
        resting |= is_worker(process) && process->calls == 0 ? BIT(process->place) : 0;
    pass_time(DECAY_MS, true);
    FOR_EACH_PROCESS (process)
        if (resting & BIT(process->place) && process->is_alive)
            returns_judge_decay(process);
}

void world_drain(void) {
    if (!world.has_faults && below(3) == 0)
        let_idle_memory_decay();
    if (world.has_faults && below(5) == 0) /* for longer than anybody's patience */
        pass_time(2 * LEASE_TIMEOUT_MS, true);
    mend_driver();
    if (world.outsiders[0])
        pass_time(DEADLOCK_FOUND_MS, true);
    memset(world.outsiders, 0, sizeof world.outsiders);
    if (!world.broker)
        daemon_start();
    const uint64_t end_ms = world.now_ms + DRAIN_MS_MAX;
    for (bool has_hope = true; has_hope;) {
        EXPECT(world.now_ms <
               end_ms); /* or there is a deadlock that nobody was told of, or a hang */
        pass_time(DRAIN_STEP_MS, true);
        daemon_check();
        has_hope = false;
        FOR_EACH_PROCESS (process)
            has_hope |= hold_on_or_end(process);
    }
    FOR_EACH_PROCESS (process)
        seen.hopeless_wait += asks_for_memory(process);
}

void world_end(void) {
    FOR_EACH_PROCESS (process) {
        process->has_vanished = false;
        end_process(process);
    }
    for (unsigned turns = 0; settle(), world.wake_ms != TIME_NEVER; turns++) {
        if (turns == 400) {
            EXPECT(shares_withheld(0) > 0); /* no other timer may be left than the watch over it */
            break;
        }
        pass_time(world.wake_ms - world.now_ms, true);
    }
    daemon_check();
    uint64_t stored[MEMORIES] = {0};
    LIST_FOR_EACH (struct record, record, &world.records, link)
        stored[record->memory] += record->charged;
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        EXPECT(world.physical_bytes[memory] == stored[memory]);
    EXPECT(world.events.count == 0);

    daemon_stop(false);
    journals_clear();
    letters_lose(&world.settings);
    names_clear();
    EXPECT(world.chunks.count == 0);
    map_clear(&world.chunks);
    map_clear(&world.events);
    LIST_FOR_EACH (struct process, process, &world.processes, link)
        free(process);
}
