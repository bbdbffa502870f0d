/* How a daemon's GPU memory gets to the process. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/api/device.h"
#include "tests/api/node.h"
#include "tests/api/output.h"

static const char *const transports[] = {"ipc", "vmm", "local"};

static gpucache_pool *pool_by(const char *transport) {
    return new_pool(text_of(KEEP_ALL ",transport=%s", transport));
}

static void check_usable(void *block) {
    fill(block, WHOLE, 7, NULL);
    verify(block, WHOLE, 7, NULL);
    CHECK_EQ(mismatches(), 0);
}

static void pools_of_one_process_differ_in_transport(void) {
    for (size_t i = 0; i < LENGTH(transports); i++) {
        gpucache_pool *pool = pool_by(transports[i]);
        check_usable(new_block(pool, WHOLE, NULL));
        const struct node node = node_now();
        CU_ASSERT_STRING_EQUAL(node.transport, transports[i]);
        CHECK_EQ(node.own_leased, (i + 1) * WHOLE);
        CHECK_EQ(node.own_idle, 0);
        CHECK_EQ(stats_of(pool).local, 0);
    }
}

static void auto_moves_on_and_says_so_once(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *pool = pool_by("auto");
    capture_stderr();
    simulator->fail("cudaIpcOpenMemHandle", 1, cudaErrorInvalidValue, true);
    check_usable(new_block(pool, WHOLE, NULL));
    check_usable(new_block(pool, WHOLE, NULL));
    const struct node by_vmm = node_now();
    simulator->fail("cuMemMap", 1, cudaErrorInvalidValue, true);
    check_usable(new_block(pool, WHOLE, NULL));
    check_usable(new_block(pool, WHOLE, NULL));
    const char *said = captured_stderr();
    CU_ASSERT_STRING_EQUAL(by_vmm.transport, "vmm");
    CU_ASSERT_STRING_EQUAL(node_now().transport, "local");
    CHECK_LINES(said, 2);
    CHECK_HAS(said, "transport=ipc does not work for cuda:0");
    CHECK_EQ(simulator->calls("cudaIpcOpenMemHandle"), 1);
    CHECK_EQ(node_now().own_leased, 4 * WHOLE);
    struct cudasim_leaks leaks;
    simulator->leaks(&leaks);
    CHECK_EQ(leaks.handles, 0);
    CHECK_EQ(leaks.reservations, 2);
}

static void a_chosen_transport_that_fails_is_an_error(void) {
    need_simulator()->fail("cudaIpcOpenMemHandle", 1, cudaErrorInvalidValue, false);
    gpucache_pool *pool = new_pool("transport=ipc,daemon=auto");
    void *block;
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, WHOLE, NULL), -ENODEV, "transport=auto");
    CHECK_EQ(node_now().own_leased, 0);
    check_usable(new_block(pool, WHOLE, NULL));
}

static void a_transport_that_is_not_offered_is_an_error(void) {
    need_simulator();
    OK(sandbox_daemon_stop(SIGTERM));
    setenv("CUDASIM_VMM", "0", 1);
    start_daemon();
    gpucache_pool *pool;
    CHECK_FAILS(gpucache_pool_open(&pool, "cuda:0", "transport=vmm,daemon=auto"), -ENODEV,
                "does not offer this process transport=vmm for cuda:0 (");
    OK(gpucache_pool_open(&pool, "host", "transport=vmm"));
    new_block(pool, WHOLE, NULL);
}

static void a_tight_pool_keeps_to_segments_without_vmm(void) {
    need_simulator();
    OK(sandbox_daemon_stop(SIGTERM));
    setenv("CUDASIM_VMM", "0", 1);
    start_daemon();
    gpucache_pool *pool = new_pool(NULL);
    for (size_t i = 0; i < 4; i++) {
        char *block = new_block(pool, (i % 2 ? 100 : 200) * MIB, NULL);
        struct gpucache_segment segment = {.size = sizeof segment};
        OK(gpucache_export(block, &segment));
        CHECK_EQ(segment.descriptor, -1);
        free_block(pool, block, NULL);
    }
}

/* The simulator also reports an unmap or a free under a kernel. */
static void only_ipc_gives_up_what_the_gpu_still_uses(void) {
    restart_daemon_with("warm_cache=on");
    OK(gpucache_set_default_options("trim_wait_ms=0"));
    for (size_t i = 0; i < LENGTH(transports); i++) {
        const bool is_ipc = strcmp(transports[i], "ipc") == 0;
        gpucache_pool *pool = pool_by(transports[i]);
        fenced_block(pool, WHOLE, new_stream());
        OK(gpucache_pool_trim(pool));
        const struct node node = node_now();
        CHECK_EQ(node.pending, is_ipc ? WHOLE : 0);
        CHECK_EQ(node.own_leased, is_ipc ? 0 : WHOLE);
        open_gates();
        CHECK_EQ(mismatches(), 0);
        AWAIT(node_now().leased + node_now().pending == 0);
        CHECK_EQ(node_now().cached, strcmp(transports[i], "local") == 0 ? 0 : WHOLE);
        node_trim();
        AWAIT(node_now().reserved == 0);
    }
}

static void a_vmm_segment_is_leased_again_without_an_import(void) {
    const struct cudasim *simulator = need_simulator();
    restart_daemon_with("warm_cache=on");
    gpucache_pool *pool = pool_by("vmm");
    for (int round = 0; round < 3; round++) {
        free_block(pool, new_block(pool, WHOLE, NULL), GPUCACHE_STREAM_ANY);
        OK(gpucache_pool_trim(pool));
    }
    CHECK_EQ(stats_of(pool).leases, 3);
    CHECK_EQ(simulator->calls("cuMemImportFromShareableHandle"), 1);
    node_trim();
    AWAIT(simulator->bytes_in_use(0) == 0);
}

static void a_mig_instance_is_told_to_get_its_own_daemon(void) {
    need_simulator();
    OK(sandbox_daemon_stop(SIGTERM));
    setenv("CUDASIM_MIG", "1", 1);
    setenv("CUDASIM_DIR", "mig", 1);
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    start_daemon();
    sandbox_write("stdin", "1");
    CHECK_EQ(CTL_AS(AS(0), "put", "--memory=cuda:0", "a", "-"), 0);
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    CHECK_EQ(CTL_AS(AS(0), "put", "--memory=cuda:0", "b", "-"), 3);
    CHECK_HAS(sandbox_read(CTL_ERR), "a MIG instance needs a daemon of its own");
}

static void idle_local_memory_is_reclaimed(void) {
    gpucache_pool *pool = pool_by("local");
    free_block(pool, new_block(pool, CAPACITY, NULL), NULL);
    CHECK_EQ(rival_takes(WHOLE), 0);
    CHECK_EQ(stats_of(pool).leased, 0);
}

static void the_daemon_makes_room_for_a_local_allocation(void) {
    const struct cudasim *simulator = need_simulator();
    gpucache_pool *cached = pool_by("ipc"), *pool = pool_by("local");
    free_block(cached, new_block(cached, 100 * MIB, NULL), GPUCACHE_STREAM_ANY);
    OK(gpucache_pool_trim(cached));
    void *outside, *block;
    OK(cudaMalloc(&outside, 120 * MIB));
    new_block(pool, 80 * MIB, NULL);
    CHECK_EQ(node_now().reserved, 80 * MIB);

    const uint64_t calls = simulator->calls("cudaMalloc");
    CHECK_FAILS(gpucache_pool_alloc(pool, &block, 80 * MIB, NULL), -ENOMEM, "out of memory");
    CU_ASSERT(simulator->calls("cudaMalloc") - calls <= 2);
    CHECK_EQ(node_now().own_leased, 80 * MIB);
}

static void available_memory_heeds_the_driver(void) {
    need_simulator();
    gpucache_pool *pool = pool_by("auto");
    void *outside;
    OK(cudaMalloc(&outside, 100 * MIB));
    new_block(pool, WHOLE, NULL);
    free_block(pool, new_block(pool, 60 * MIB, NULL), NULL);
    size_t available, total;
    OK(gpucache_memory_available("cuda:0", &available, &total));
    CHECK_EQ(available, CAPACITY - 100 * MIB - WHOLE);
    setenv("GPUCACHE_OPTIONS", "daemon=off", 1);
    OK(gpucache_memory_available("cuda:0", &available, &total));
    CHECK_EQ(available, CAPACITY - 100 * MIB - WHOLE);
    CHECK_EQ(total, CAPACITY);
}

static const struct test tests[] = {
    TEST(pools_of_one_process_differ_in_transport),
    TEST(auto_moves_on_and_says_so_once),
    TEST(a_chosen_transport_that_fails_is_an_error),
    TEST(a_transport_that_is_not_offered_is_an_error),
    TEST(a_tight_pool_keeps_to_segments_without_vmm),
    TEST(only_ipc_gives_up_what_the_gpu_still_uses),
    TEST(a_vmm_segment_is_leased_again_without_an_import),
    TEST(a_mig_instance_is_told_to_get_its_own_daemon),
    TEST(idle_local_memory_is_reclaimed),
    TEST(the_daemon_makes_room_for_a_local_allocation),
    TEST(available_memory_heeds_the_driver),
};
API_TESTS_MAIN("transports", tests, ON_GPU | NEEDS_DAEMON)
