/* Chance: what happens next, how time passes, and how a run begins and ends. */
#include "tests/simulation/world.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"

enum { DRAIN_MS_MAX = 60000, DRAIN_STEP_MS = 250 };

struct world world;
struct happenings seen;

void world_fail(const char *what, const char *file, unsigned line) {
    printf("At step %" PRIu64 ". To see it alone: TEST_SEED=%" PRIu64 " TEST_TRACE=1\n", world.step,
           world.seed);
    test_abandon(what, file, line);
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
    }
}

static void reload(void) {
    choose_options(below(2) ? CAPACITY : CAPACITY / 4 * (1 + below(3)));
    daemon_reload();
}

void world_begin(uint64_t seed) {
    world = (struct world){
        .seed = seed, .random = seed, .now_ms = 1000000, .is_tracing = getenv("TEST_TRACE")};
    log_setup("simulation", world.is_tracing ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR);
    world.has_faults = below(5) < 3;
    world.has_rules = below(3);
    world.has_buffers = below(3);
    world.has_pages = below(2);
    list_init(&world.processes);
    list_init(&world.records);
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        list_init(&world.jobs[memory]);
    choose_options(CAPACITY);
    daemon_start();
}

/* ---- Time ---- */

/* Delivers all letters and does all jobs, in no time. */
static void settle(void) {
    for (unsigned turns = 0, busy = 1; busy; turns++) {
        EXPECT(turns < 10000); /* or the broker spins */
        daemon_advance();
        busy = 0;
        for (unsigned memory = 0; memory < MEMORIES; memory++)
            busy += driver_run(memory);
        FOR_EACH_PROCESS (process)
            busy += (unsigned)process_read(process) + daemon_read(process);
    }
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
        world.now_ms = min_u64(world.wake_ms, end_ms);
        if (world.broker)
            broker_set_time(world.broker, world.now_ms);
    }
}

/* ---- Faults ---- */

static void mend_driver(void) {
    world.is_driver_stalled = false;
    world.driver_error = 0;
}

static void cause_a_fault(struct process *process) {
    const uint64_t dice = below(100);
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
        world.outsiders[below(HOST)] = below(2) ? 0 : below(DEVICE_BYTES);
    } else if (world.broker) {
        daemon_stop();
        seen.restart++;
    }
}

static void mend_process(struct process *process) {
    process->is_stopped = process->is_stingy = false;
    if (process->is_alive)
        process_connect(process);
    else if (!process->has_vanished)
        daemon_bury(process);
    if (!process->is_alive && !process->client)
        world.places[process->place] = NULL;
}

static void end_process(struct process *process) {
    process_kill(process);
    mend_process(process);
}

/* ---- Steps ---- */

static void work(struct process *process) {
    struct pool *pool = &process->pools[below(3) ? 0 : below(MEMORIES)];
    const uint64_t dice = below(world.has_buffers ? 130 : 85);
    if (dice < 30)
        pool_allocate(pool);
    else if (dice < 64)
        pool_free(pool);
    else if (dice < 72)
        pool_run_kernels(pool);
    else if (dice < 78)
        pool_give_back(pool, 1 + below(2) * below(CAPACITY));
    else if (dice < 82)
        pool_close_old(pool);
    else if (dice < 84)
        task_cancel(process, WIRE__MESSAGE__BODY_LEASE);
    else if (dice < 85)
        task_cancel(process,
                    below(2) ? WIRE__MESSAGE__BODY_OPEN_BUFFER : WIRE__MESSAGE__BODY_SIZE_BUFFER);
    else
        task_use_buffers(process);
    world.has_news = true; /* on its page */
}

/* The first process from a random place on that has a letter in that box. */
static void deliver(bool (*read)(struct process *)) {
    const uint64_t first = below(PLACES);
    for (unsigned i = 0; i < PLACES; i++) {
        struct process *process = world.places[(first + i) % PLACES];
        if (process && read(process))
            return;
    }
}

static void act(struct process *process) {
    const uint64_t dice = below(1000);
    if (!process->is_alive || process->is_stopped || !process->believes_connected) {
        if (dice < 100 || !world.has_faults)
            mend_process(process);
        else if (process->is_alive && !process->is_stopped && is_worker(process))
            work(process);
    } else if (dice < 3) {
        end_process(process);
    } else if (dice < 15 && world.has_faults) {
        cause_a_fault(process);
    } else if (dice < 30) {
        mend_process(process);
    } else {
        (is_worker(process) ? work : task_operate)(process);
    }
}

void world_step(void) {
    const uint64_t dice = below(1000);
    const unsigned place = (unsigned)below(below(2) ? WORKERS : PLACES);
    world.step++;
    if (!world.places[place])
        process_start(place);
    else if (dice < 480)
        act(world.places[place]);
    else if (dice < 680)
        deliver(daemon_read);
    else if (dice < 860)
        deliver(process_read);
    else if (dice < 960)
        (void)(driver_run((unsigned)below(MEMORIES)) || driver_run(0));
    else if (dice < 975 && !world.broker)
        daemon_start();
    else if (dice < 962 && world.has_rules)
        reload();
    else if (dice < 975)
        mend_driver();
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
static bool waits_for_memory(const struct process *process) {
    LIST_FOR_EACH (struct ask, ask, &process->asks, link)
        if (ask->least || (names_awaited_writer(ask) && asks_for_memory(names_awaited_writer(ask))))
            return true;
    return false;
}

/* Returns whether it waits with any hope. */
static bool hold_on_or_end(struct process *process) {
    if (!process->is_alive || !waits_for_memory(process)) {
        if (process->is_alive)
            process_kill(process);
        process->has_vanished = false;
        mend_process(process);
        return false;
    }
    mend_process(process);
    for (struct pool *pool = process->pools; is_worker(process) && pool < process->pools + MEMORIES;
         pool++) {
        pool_close_old(pool);
        for (unsigned i = 0; i < STREAMS; i++)
            stream_finish(&pool->streams[i]);
        /* What is idle within a reservation is never reclaimed. Only its age frees it for another
         * that a lowered capacity has left without room. */
        if (!shares_are_solvent(pool->memory))
            pool_give_back(pool, UINT64_MAX);
        pool_release_pages(pool, true);
        pages_resume(pool);
    }
    world.has_news = true;
    LIST_FOR_EACH (struct ask, ask, &process->asks, link)
        if (ask->least && !shares_are_hopeless(ask))
            return true;
    return false;
}

void world_drain(void) {
    mend_driver();
    memset(world.outsiders, 0, sizeof world.outsiders);
    if (!world.broker)
        daemon_start();
    const uint64_t end_ms = world.now_ms + DRAIN_MS_MAX;
    for (bool has_hope = true; has_hope;) {
        EXPECT(world.now_ms < end_ms); /* or there is a deadlock that nobody was told of */
        pass_time(DRAIN_STEP_MS, true);
        daemon_check();
        has_hope = false;
        FOR_EACH_PROCESS (process)
            has_hope |= hold_on_or_end(process);
    }
    FOR_EACH_PROCESS (process)
        seen.hopeless_wait += waits_for_memory(process);
}

void world_end(void) {
    FOR_EACH_PROCESS (process)
        end_process(process);
    for (unsigned turns = 0; settle(), world.wake_ms != TIME_NEVER; turns++) {
        EXPECT(turns < 1000); /* or a timer is left */
        pass_time(world.wake_ms - world.now_ms, true);
    }
    daemon_check();
    uint64_t stored[MEMORIES] = {0};
    LIST_FOR_EACH (struct record, record, &world.records, link)
        stored[record->memory] += record->charged;
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        EXPECT(world.physical_bytes[memory] == stored[memory]);
    EXPECT(world.events.count == 0);

    daemon_stop();
    names_clear();
    EXPECT(world.chunks.count == 0);
    map_clear(&world.chunks);
    map_clear(&world.events);
    LIST_FOR_EACH (struct process, process, &world.processes, link)
        free(process);
}
