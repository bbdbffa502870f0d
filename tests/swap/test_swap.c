/* Under gpucachectl run --swap, programs that know nothing of gpucache take turns on a GPU. */
#include <sys/socket.h>
#include <sys/stat.h>

#include "tests/swap/tenants.h"

enum { REQUESTS = 12, STALL_MS = 30 };

/* ---- More than fit ---- */

/* Returns the checksums that each has alone after its requests, which are drawn here. */
static void serve_alone(enum way turns[REQUESTS], long long sums[WAYS]) {
    uint64_t dice = test_seed();
    for (size_t i = 0; i < REQUESTS; i++)
        turns[i] = (enum way)test_random(&dice, WAYS);
    for (enum way way = 0; way < WAYS; way++) {
        struct actor *tenant = tenant_start(way, false);
        DO(tenant, "load %d", LOAD_MIB);
        for (size_t i = 0; i < REQUESTS; i++)
            if (turns[i] == way)
                DO(tenant, "serve %zu", i);
        sums[way] = ASK(tenant, "sum");
        actor_exit(tenant);
    }
}

static void four_take_turns_and_only_the_shortfall_moves(void) {
    enum way turns[REQUESTS];
    long long sums[WAYS];
    struct actor *tenants[WAYS];
    serve_alone(turns, sums);
    DAEMON(TIGHT, SOON_IDLE);
    for (enum way way = 0; way < WAYS; way++)
        tenants[way] = tenant_loaded(way);
    for (size_t i = 0; i < REQUESTS; i++) {
        const uint64_t missing = asleep(tenants[turns[i]]), before = books()->copied_in;
        DO(tenants[turns[i]], "serve %zu", i);
        AWAIT(books()->copied_in - before == missing);
        CU_ASSERT(books()->leased >= 18 * MIB);
    }
    for (enum way way = 0; way < WAYS; way++)
        CHECK_EQ(ASK(tenants[way], "sum"), sums[way]);
    CHECK_EQ(books()->refusals, 0);
}

static void four_that_never_pause_all_finish(void) {
    enum way turns[REQUESTS];
    long long sums[WAYS];
    struct actor *tenants[WAYS];
    serve_alone(turns, sums);
    DAEMON(TIGHT, "sleep_idle_ms=1h", "sleep_turn_ms=20");
    for (enum way way = 0; way < WAYS; way++)
        tenants[way] = tell(tenant_start(way, true), "load %d", LOAD_MIB);
    for (size_t i = 0; i < REQUESTS; i++) {
        DONE(tenants[turns[i]]);
        tell(tenants[turns[i]], "serve %zu", i);
    }
    for (enum way way = 0; way < WAYS; way++) {
        DONE(tenants[way]);
        tell(tenants[way], "sum");
    }
    for (enum way way = 0; way < WAYS; way++)
        CHECK_EQ(ANSWER(tenants[way]), sums[way]);
}

static void two_that_fit_move_nothing(void) {
    DAEMON("capacity=28MiB", SOON_IDLE);
    struct actor *tenants[] = {tenant_loaded(PLAIN), tenant_loaded(MAPPED)};
    for (int i = 0; i < 6; i++)
        DO(tenants[i % 2], "serve %d", i);
    CHECK_EQ(books()->copied_out + books()->copied_in + books()->asleep, 0);
}

static void what_others_could_give_up_counts_as_free(void) {
    DAEMON(TIGHT, SOON_IDLE);
    struct actor *first = tenant_loaded(PLAIN), *second = tenant_start(PLAIN, true);
    CHECK_EQ(ASK(second, "free_mib"), 20);
    CHECK_EQ(ASK(first, "free_mib"), 20 - LOAD_MIB);
    DO(second, "load 20");
    CHECK_EQ(ASK(first, "free_mib"), 20 - LOAD_MIB);
    CHECK_EQ(ASK(START(DIRECT, "--swap"), "nvml_mib 1"), 20);
}

static void more_than_the_gpu_holds_is_refused(void) {
    DAEMON(TIGHT, SOON_IDLE);
    struct actor *tenant = tenant_loaded(PLAIN);
    const long long sum = ASK(tenant, "sum");
    CHECK_EQ(ASK(tenant, "extra_block 8192"), OUT_OF_MEMORY);
    CHECK_EQ(ASK(tenant, "sum"), sum);
    CHECK_EQ(books()->leased, LOAD_MIB * MIB);
}

/* ---- What wakes, and what keeps awake ---- */

static void polling_freeing_and_exiting_wake_nothing(void) {
    DAEMON(TIGHT);
    struct actor *tenant = tenant_loaded(PLAIN);
    CHECK_EQ(order("sleep", tenant), 0);
    const uint64_t idle_ms = account_of(tenant->pid)->idle_ms;
    AWAIT(ASK(tenant, "poll_all") == 0 && account_of(tenant->pid)->idle_ms > idle_ms + 300);
    CHECK_EQ(asleep(tenant), LOAD_MIB * MIB);
    DO(tenant, "free_weights");
    AWAIT(asleep(tenant) == 4 * MIB);
    struct actor *other = tenant_loaded(RUNTIME);
    CHECK_EQ(order("sleep", other), 0);
    actor_exit(other);
    CHECK_EQ(books()->wakes, 0);
}

/* Both wait at once, and the first needs what the second holds. */
static void exit_handlers_find_their_memory_when_there_is_no_room(void) {
    setenv("CUDASIM_DEVICES", "20", 1);
    DAEMON(TIGHT, SOON_IDLE);
    struct actor *tenants[2];
    for (size_t i = 0; i < LENGTH(tenants); i++) {
        DO(tenants[i] = tenant_start(MAPPED, true), "sum_at_exit");
        DO(tenants[i], "load %d", LOAD_MIB);
        DO(tenants[i], "note_sum");
    }
    CHECK_EQ(order("sleep", tenants[0]), 0);
    struct actor *other = tenant_start(PLAIN, true);
    DO(other, "load 10");
    CHECK_EQ(asleep(tenants[1]), 4 * MIB);
    process_stop(other->pid);
    for (size_t i = 0; i < LENGTH(tenants); i++) {
        shutdown(tenants[i]->socket, SHUT_WR);
        AWAIT(books()->waiters == i + 1);
    }
    kill(other->pid, SIGCONT);
    for (size_t i = 0; i < LENGTH(tenants); i++)
        actor_exit(tenants[i]);
}

static void each_call_counts_as_activity(void) {
    DAEMON(TIGHT);
    struct actor *tenant = tenant_loaded(PLAIN);
    for (int i = 0; i < 2; i++) {
        AWAIT(account_of(tenant->pid)->idle_ms >= 300);
        const uint64_t began_ms = clock_ms();
        DO(tenant, "serve 1");
        const uint64_t idle_ms = account_of(tenant->pid)->idle_ms;
        CU_ASSERT(idle_ms <= clock_ms() - began_ms + 200);
    }
}

static void check_that_it_sleeps_only_after(enum way way, const char *step, const char *reason) {
    struct actor *tenant = tenant_loaded(way), *other = tenant_start(PLAIN, true);
    const long long sum = ASK(tenant, "sum");
    DO(tenant, "%s 1", step);
    tell(other, "load %d", LOAD_MIB);
    AWAIT(strstr(account_of(tenant->pid)->awake_reason, reason));
    CHECK_EQ(asleep(tenant), 0);
    DO(tenant, "%s 0", step);
    DONE(other);
    CHECK_EQ(ASK(tenant, "sum"), sum);
}

static void a_capture_is_never_cut(void) {
    DAEMON(TIGHT, SOON_IDLE);
    check_that_it_sleeps_only_after(PLAIN, "capturing", "capturing");
}

static void the_engine_prepares_only_after_a_capture(void) {
    DAEMON(TIGHT);
    next_options("swap_digests=on");
    struct actor *tenant = tenant_start(PLAIN, true);
    DO(tenant, "allocate_in_a_capture");
    AWAIT(account_of(tenant->pid)->idle_ms >= 400);
    CHECK_EQ(ASK(tenant, "kernel_loads"), 0);
    DO(tenant, "capturing 0");
    AWAIT(ASK(tenant, "kernel_loads") == 1 && books()->leased == 2 * MIB);
}

/* The kernel ends only after a call that the gate holds up. */
static void the_gate_reopens_for_a_kernel_that_waits_for_the_host(void) {
    DAEMON(TIGHT, "sleep_idle_ms=1h", "sleep_turn_ms=1", "answer_timeout_ms=400");
    check_that_it_sleeps_only_after(RUNTIME, "running", "kernels are still running");
}

static void check_resident(struct actor *tenant, uint64_t mib, const char *reason) {
    const long long sum = ASK(tenant, "sum");
    order("sleep", tenant);
    CHECK_EQ(account_of(tenant->pid)->leased, mib * MIB);
    AWAIT(account_of(tenant->pid)->may_sleep == 0);
    CHECK_HAS(account_of(tenant->pid)->awake_reason, reason);
    struct actor *other = tenant_start(PLAIN, true);
    CHECK_EQ(ASK(other, "load 20"), OUT_OF_MEMORY);
    actor_exit(other);
    CHECK_EQ(ASK(tenant, "sum"), sum);
    actor_exit(tenant);
}

static void check_resident_after(enum way way, const char *step, uint64_t mib, const char *reason) {
    struct actor *tenant = tenant_loaded(way);
    DO(tenant, "%s", step);
    check_resident(tenant, mib, reason);
}

static void what_cannot_move_stays_and_says_why(void) {
    DAEMON(TIGHT, SOON_IDLE);
    check_resident_after(MAPPED, "export_page", 2, "exported");
    check_resident_after(PLAIN, "array 4", 4, "arrays");
    REQUIRE(mkdir("infiniband", 0700) == 0);
    sandbox_write("infiniband/uverbs0", "");
    check_resident_after(PLAIN, "open_adapter", LOAD_MIB, "RDMA");
    REQUIRE(symlink(built_program("tests/shim/standin/libcuda.so.noting"), "libcuda.so.other") ==
            0);
    check_resident_after(PLAIN, "load_library", LOAD_MIB, "second copy");
    setenv("WORLD_SIZE", "2", 1);
    struct actor *rank = tenant_loaded(PLAIN);
    unsetenv("WORLD_SIZE");
    check_resident(rank, LOAD_MIB, "ranks");
}

static void a_driver_that_is_opened_by_path_is_behind_the_gate(void) {
    DAEMON(TIGHT);
    setenv("DRIVER_PATH", driver_path(), 1);
    struct actor *alone = tenant_start(PLAIN, false), *tenant = tenant_loaded(PLAIN);
    DO(alone, "load %d", LOAD_MIB);
    for (int way = 0; way < 2; way++) {
        CHECK_EQ(order("sleep", tenant), 0);
        CHECK_EQ(asleep(tenant), LOAD_MIB * MIB);
        CHECK_EQ(ASK(tenant, "read_by_path %d", way), ASK(alone, "read_by_path %d", way));
    }
    CHECK_EQ(order("sleep", tenant), 0);
    DO(tenant, "bind_deeply");
    CHECK_EQ(asleep(tenant), 0);
    check_resident(tenant, LOAD_MIB, "RTLD_DEEPBIND");
}

/* The runtime loads the shim after libc, so it would not see the driver opened by path. */
static void one_without_the_preload_only_counts(void) {
    DAEMON(TIGHT);
    struct actor *program = START(SHARED, "--swap", "env", "-u", "LD_PRELOAD");
    DO(program, "hold 10");
    order("sleep", program);
    CHECK_EQ(account_of(program->pid)->leased, 10 * MIB);
    CHECK_HAS(sandbox_read(program->log), "cannot sleep");
}

/* ---- Nothing else changes ---- */

static struct actor *tortured(enum way way, const char *period) {
    setenv("GPUCACHE_TORTURE", period, 1);
    struct actor *tenant = tenant_start(way, true);
    unsetenv("GPUCACHE_TORTURE");
    return tenant;
}

static void the_driver_keeps_its_promises_with_a_sleep_after_each_call(void) {
    DAEMON(NULL);
    struct actor *tenants[] = {tenant_start(PLAIN, false), NULL};
    next_options("swap_digests=on");
    tenants[1] = tortured(PLAIN, "1");
    for (size_t i = 0; i < LENGTH(tenants); i++) {
        DO(tenants[i], "describe");
        DO(tenants[i], "aliases");
        DO(tenants[i], "pool_figures");
        CHECK_EQ(strlen(sandbox_read(tenants[i]->log)), 0);
    }
    CU_ASSERT(books()->wakes >= 20);
}

static void threads_captures_and_frees_race_with_sleep(void) {
    DAEMON(NULL);
    DO(tenant_start(PLAIN, false), "race 10");
    DO(tortured(PLAIN, "7"), "race 10");
    CU_ASSERT(books()->wakes > 0);
    AWAIT(books()->live == 0);
}

static void peers_keep_their_access(void) {
    setenv("CUDASIM_DEVICES", "256,256", 1);
    DAEMON(NULL);
    struct actor *tenant = tenant_start(RUNTIME, true);
    DO(tenant, "across_gpus");
    CHECK_EQ(order("sleep", tenant), 0);
    CHECK_EQ(asleep(tenant), 4 * MIB);
    DO(tenant, "across_gpus");
}

static void a_reset_frees_what_sleeps(void) {
    DAEMON(TIGHT);
    struct actor *tenant = tenant_loaded(RUNTIME);
    const long long sum = ASK(tenant, "sum");
    CHECK_EQ(order("sleep", tenant), 0);
    DO(tenant, "reset");
    AWAIT(asleep(tenant) == 0);
    CHECK_EQ(books()->leased + books()->wakes, 0);
    DO(tenant, "load %d", LOAD_MIB);
    CHECK_EQ(order("sleep", tenant), 0);
    CHECK_EQ(ASK(tenant, "sum"), sum);
}

static void blocks_can_be_lent_to_another_process(void) {
    DAEMON(NULL);
    struct actor *owner = tenant_loaded(PLAIN), *borrower = tenant_start(PLAIN, true);
    static const int sizes_kib[] = {6 << 10, 16};
    for (size_t i = 0; i < LENGTH(sizes_kib); i++) {
        DO(owner, "extra_block %d", sizes_kib[i]);
        DO(owner, "offer");
        order("sleep", owner);
        CHECK_EQ(account_of(owner->pid)->leased, align_up((uint64_t)sizes_kib[i] << 10, 2 * MIB));
        DO(borrower, "borrow %d", sizes_kib[i]);
        DO(owner, "take_back %d", sizes_kib[i]);
        CU_ASSERT(ASK(borrower, "borrow %d", sizes_kib[i]) != 0);
    }
}

static void without_virtual_memory_it_only_counts(void) {
    setenv("CUDASIM_VMM", "0", 1);
    DAEMON(TIGHT);
    struct actor *tenant = tenant_loaded(PLAIN);
    DO(tenant, "serve 1");
    CHECK_EQ(books()->leased, LOAD_MIB * MIB);
    CHECK_HAS(sandbox_read(tenant->log), "cannot sleep");
}

/* ---- Faults ---- */

enum target { DAEMON_ITSELF, SLEEPER, WAKER, TARGETS };

/* The waker lacks 8 MiB, which come in four steps. */
static void strike_during_a_swap(enum target target, int signal, uint64_t step, long long sum) {
    DAEMON(TIGHT, SOON_IDLE, "answer_timeout_ms=300");
    struct actor *waker = tenant_loaded(MAPPED);
    setenv("CUDASIM_STALL", "cuMemUnmap:15", 1);
    struct actor *sleeper = tenant_loaded(MAPPED);
    unsetenv("CUDASIM_STALL");
    tell(waker, "sum");
    AWAIT(asleep(sleeper) >= step * 2 * MIB);
    struct actor *struck = target == SLEEPER ? sleeper : waker;
    const pid_t pid = target == DAEMON_ITSELF ? sandbox_daemon() : struck->pid;
    if (signal == SIGSTOP) {
        process_stop(pid);
        sleep_us(1000L * STALL_MS);
        kill(pid, SIGCONT);
    } else if (target == DAEMON_ITSELF) {
        daemon_end(SIGKILL);
        DAEMON(TIGHT, SOON_IDLE);
    } else {
        actor_kill(struck);
    }
    if (waker->pid)
        CHECK_EQ(ANSWER(waker), sum);
    if (sleeper->pid)
        CHECK_EQ(ASK(sleeper, "sum"), sum);
    daemon_finish();
}

/* With TEST_SCALE=5 each strike comes at each step. */
static void nobody_loses_a_byte_whoever_is_killed_or_stopped(void) {
    uint64_t dice = test_seed();
    struct actor *alone = tenant_start(MAPPED, false);
    DO(alone, "load %d", LOAD_MIB);
    const long long sum = ASK(alone, "sum");
    actor_exit(alone);
    for (unsigned i = 0; i < 2 * TARGETS; i++) {
        const uint64_t drawn = test_random(&dice, 5);
        for (uint64_t step = drawn; step < drawn + test_scale(); step++)
            strike_during_a_swap((enum target)(i / 2), i % 2 ? SIGSTOP : SIGKILL, step % 5, sum);
    }
}

/* All are asked for their bytes at once, and meanwhile one is stopped, replaced, or sent to sleep,
 * or the daemon is. */
static void chaos_loses_no_byte(void) {
    uint64_t dice = test_seed();
    struct actor *tenants[WAYS];
    long long sums[WAYS];
    DAEMON(TIGHT, SOON_IDLE, "answer_timeout_ms=300");
    for (enum way way = 0; way < WAYS; way++)
        sums[way] = ASK(tenants[way] = tenant_loaded(way), "sum");
    for (unsigned round = 0; round < 4 * test_scale(); round++) {
        const enum way chosen = (enum way)test_random(&dice, WAYS);
        for (enum way way = 0; way < WAYS; way++)
            tell(tenants[way], "sum");
        sleep_us((long)test_random(&dice, 100000));
        if (round % 4 == 0) {
            actor_kill(tenants[chosen]);
            tell(tenants[chosen] = tenant_loaded(chosen), "sum");
        } else if (round % 4 == 1) {
            process_stop(tenants[chosen]->pid);
            sleep_us((long)test_random(&dice, 400000));
            kill(tenants[chosen]->pid, SIGCONT);
        } else if (round % 4 == 2) {
            daemon_end(SIGKILL);
            DAEMON(TIGHT, SOON_IDLE, "answer_timeout_ms=300");
        } else {
            order("sleep", tenants[chosen]);
        }
        for (enum way way = 0; way < WAYS; way++)
            CHECK_EQ(ANSWER(tenants[way]), sums[way]);
    }
}

static void it_wakes_with_no_daemon(void) {
    DAEMON(TIGHT);
    struct actor *tenant = tenant_loaded(ORDERED);
    const long long sum = ASK(tenant, "sum");
    CHECK_EQ(order("sleep", tenant), 0);
    daemon_end(SIGKILL);
    CHECK_EQ(ASK(tenant, "sum"), sum);
}

static const struct scenario scenarios[] = {
    SCENARIO(four_take_turns_and_only_the_shortfall_moves, GPU),
    SCENARIO(four_that_never_pause_all_finish, GPU),
    SCENARIO(two_that_fit_move_nothing, GPU),
    SCENARIO(what_others_could_give_up_counts_as_free, GPU),
    SCENARIO(more_than_the_gpu_holds_is_refused, GPU),
    SCENARIO(polling_freeing_and_exiting_wake_nothing, GPU),
    SCENARIO(exit_handlers_find_their_memory_when_there_is_no_room, SIMULATOR),
    SCENARIO(the_engine_prepares_only_after_a_capture, SIMULATOR),
    SCENARIO(each_call_counts_as_activity, SIMULATOR),
    SCENARIO(a_capture_is_never_cut, GPU),
    SCENARIO(the_gate_reopens_for_a_kernel_that_waits_for_the_host, GPU),
    SCENARIO(what_cannot_move_stays_and_says_why, GPU),
    SCENARIO(a_driver_that_is_opened_by_path_is_behind_the_gate, GPU),
    SCENARIO(one_without_the_preload_only_counts, GPU),
    SCENARIO(the_driver_keeps_its_promises_with_a_sleep_after_each_call, GPU),
    SCENARIO(threads_captures_and_frees_race_with_sleep, GPU),
    SCENARIO(peers_keep_their_access, SIMULATOR),
    SCENARIO(a_reset_frees_what_sleeps, GPU),
    SCENARIO(blocks_can_be_lent_to_another_process, GPU),
    SCENARIO(without_virtual_memory_it_only_counts, SIMULATOR),
    SCENARIO(nobody_loses_a_byte_whoever_is_killed_or_stopped, SIMULATOR),
    SCENARIO(chaos_loses_no_byte, GPU),
    SCENARIO(it_wakes_with_no_daemon, GPU),
};

int main(int argc, char **argv) {
    return shim_scenarios_run(scenarios, LENGTH(scenarios), argc, argv);
}
