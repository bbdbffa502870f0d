/* Pools that sleep: what moves, when, and that every byte comes back. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/api/contents.h"
#include "tests/api/node.h"

#define PAGE (4 * MIB) /* in a memory of CAPACITY */
#define SWAP "swap=on"

static char *filled_block(gpucache_pool *pool, size_t size, uint64_t seed) {
    char *block = new_block(pool, size, NULL);
    write_contents(block, size, seed);
    return block;
}

static void sleep_wholly(gpucache_pool *pool) {
    OK(gpucache_pool_sleep(pool));
    OK(node_set_asleep(true));
}

/* The bytes that it writes out. */
static uint64_t sleep_and_wake(gpucache_pool *pool) {
    const uint64_t before = node_now().copied_out;
    sleep_wholly(pool);
    OK(gpucache_pool_wake(pool));
    return node_now().copied_out - before;
}

static void flip_bit(char *address) {
    unsigned char byte;
    OK(cudaMemcpy(&byte, address, 1, cudaMemcpyDeviceToHost));
    byte ^= 0x80;
    OK(cudaMemcpy(address, &byte, 1, cudaMemcpyHostToDevice));
}

static void blocks_of_every_size_and_policy_come_back(void) {
    static const char *const ways[] = {
        SWAP,
        SWAP ",policy=bins",
        SWAP ",policy=exact",
        SWAP ",policy=direct",
        SWAP ",alignment=4096",
        SWAP ",policy=linear,block_size=256,initial_size=8MiB,grow_size=8MiB"};
    static const size_t sizes[] = {1, 1000, 700 * KIB, 3 * MIB + 5, 5 * MIB};
    for (size_t way = 0; way < LENGTH(ways); way++) {
        gpucache_pool *pool = new_pool(ways[way]);
        char *blocks[LENGTH(sizes)];
        for (size_t i = 0; i < LENGTH(sizes); i++)
            blocks[i] = filled_block(pool, sizes[i], i + 1);
        sleep_wholly(pool);
        CHECK_EQ(device_bytes(), 0);
        OK(gpucache_pool_wake(pool));
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            CU_ASSERT(has_contents(blocks[i], sizes[i], i + 1));
            free_block(pool, blocks[i], NULL);
        }
        OK(gpucache_pool_close(pool));
        CHECK_EQ(device_bytes(), 0);
    }
}

static void only_the_shortfall_moves_and_only_when_it_is_needed(void) {
    restart_daemon_with("capacity=64MiB");
    gpucache_pool *pool = new_pool(SWAP);
    char *block = filled_block(pool, 40 * MIB, 1);
    CU_ASSERT(rival_takes(44 * MIB) != 0);
    OK(gpucache_pool_sleep(pool));
    OK(rival_takes(24 * MIB));
    CHECK_EQ(node_now().asleep, 0);
    OK(gpucache_buffer_remove("cuda:0", "rival", NULL));
    OK(rival_takes(44 * MIB));
    CHECK_EQ(node_now().asleep, 20 * MIB);
    OK(gpucache_buffer_remove("cuda:0", "rival", NULL));
    OK(gpucache_pool_wake(pool));
    const struct node node = node_now();
    CU_ASSERT(node.asleep == 0 && node.copied_out == 20 * MIB && node.copied_in == 20 * MIB);
    CU_ASSERT(has_contents(block, 40 * MIB, 1));
    CU_ASSERT(rival_takes(44 * MIB) != 0);
}

static void a_sleep_waits_for_kernels_and_a_graph_outlasts_it(void) {
    gpucache_pool *pool = new_pool(SWAP);
    cudaStream_t stream = new_stream();
    char *block = new_block(pool, PAGE, stream);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    gpucache_graph memory = 0;
    OK(gpucache_capture_begin(stream, &memory));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK_FAILS(gpucache_pool_sleep(pool), -EBUSY, "capture");
    char *scratch = new_block(pool, PAGE, stream);
    OK(cudaMemcpyAsync(scratch, block, PAGE, cudaMemcpyDeviceToDevice, stream));
    verify(scratch, PAGE, 7, stream);
    free_block(pool, scratch, stream);
    free_block(pool, block, stream); /* the graph goes on reading it */
    OK(cudaStreamEndCapture(stream, &graph));
    OK(gpucache_capture_end(stream));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    close_gate(stream);
    fill(block, PAGE, 7, stream);
    const pthread_t opener = open_gates_soon();
    sleep_and_wake(pool);
    join_thread(opener);
    OK(cudaGraphLaunch(executable, stream));
    CHECK_EQ(mismatches(), 0);
}

static void free_pages_are_not_copied(void) {
    restart_daemon_with("capacity=8MiB");
    gpucache_pool *pool = new_pool(SWAP);
    char *freed = filled_block(pool, PAGE, 1), *kept = filled_block(pool, PAGE, 2);
    free_block(pool, freed, NULL);
    OK(gpucache_pool_sleep(pool));
    OK(rival_takes(8 * MIB));
    CHECK_EQ(node_now().copied_out, PAGE);
    OK(gpucache_buffer_remove("cuda:0", "rival", NULL));
    OK(gpucache_pool_wake(pool));
    CU_ASSERT(has_contents(kept, PAGE, 2));
}

static void only_what_has_changed_is_written_out(void) {
    gpucache_pool *pool = new_pool(SWAP);
    char *block = filled_block(pool, 2 * PAGE, 1), *zeros = filled_block(pool, PAGE, 0);
    CHECK_EQ(sleep_and_wake(pool), 2 * PAGE);
    CHECK_EQ(node_now().copied_in, 2 * PAGE);
    CHECK_EQ(sleep_and_wake(pool), 0);
    for (int twice = 0; twice < 2; twice++) {
        flip_bit(block + 2 * PAGE - 1);
        CHECK_EQ(sleep_and_wake(pool), 2 * MIB);
        CHECK_EQ(has_contents(block, 2 * PAGE, 1), twice);
    }
    write_contents(block + 2 * MIB, PAGE, 0);
    CHECK_EQ(sleep_and_wake(pool), 0);
    CU_ASSERT(has_contents(block, 2 * MIB, 1) && has_contents(block + 2 * MIB, PAGE, 0));
    CU_ASSERT(has_contents(zeros, PAGE, 0));
}

static void expect_all_copied(const char *options) {
    gpucache_pool *pool = new_pool(options);
    char *block = filled_block(pool, PAGE, 1);
    flip_bit(block + PAGE - 1);
    CHECK_EQ(sleep_and_wake(pool), PAGE);
    flip_bit(block + PAGE - 1);
    CHECK_EQ(sleep_and_wake(pool), PAGE);
    CU_ASSERT(has_contents(block, PAGE, 1));
}

static void without_digests_all_is_copied(void) {
    expect_all_copied(SWAP ",swap_digests=off");
    CHECK_EQ(need_simulator()->calls("cudaLaunchKernel"), 0);
}

static void a_kernel_that_does_not_load_is_done_without(void) {
    need_simulator()->fail("cuLibraryLoadData", 1, cudaErrorInvalidPtx, true);
    expect_all_copied(SWAP);
}

static void a_kernel_that_misses_one_bit_is_found_out(void) {
    need_simulator()->spoil_digests();
    expect_all_copied(SWAP);
}

static void marks_say_what_need_not_move(void) {
    gpucache_pool *pool = new_pool(SWAP ",swap_digests=off");
    char *blocks[4];
    for (unsigned tag = 0; tag < LENGTH(blocks); tag++)
        OK(gpucache_mark(blocks[tag] = filled_block(pool, PAGE, tag + 1), tag));
    sleep_wholly(pool);
    CHECK_EQ(device_bytes(), PAGE);
    CU_ASSERT(has_contents(blocks[GPUCACHE_RESIDENT], PAGE, GPUCACHE_RESIDENT + 1));
    CHECK_EQ(node_now().copied_out, 2 * PAGE);
    OK(gpucache_pool_wake(pool));
    CHECK_EQ(sleep_and_wake(pool), PAGE);
    CU_ASSERT(has_contents(blocks[GPUCACHE_CONSTANT], PAGE, GPUCACHE_CONSTANT + 1));
    write_contents(blocks[GPUCACHE_CONSTANT], PAGE, 9);
    OK(gpucache_mark(blocks[GPUCACHE_CONSTANT], GPUCACHE_CONSTANT));
    CHECK_EQ(sleep_and_wake(pool), 2 * PAGE);
    CU_ASSERT(has_contents(blocks[GPUCACHE_CONSTANT], PAGE, 9));
    CU_ASSERT(has_contents(blocks[GPUCACHE_KEEP], PAGE, GPUCACHE_KEEP + 1));
}

static void a_mark_harms_neither_a_neighbour_nor_a_successor(void) {
    static const size_t sizes[] = {KIB, 3 * MIB, PAGE};
    gpucache_pool *pool = new_pool(SWAP);
    uint64_t seed = 0;
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        for (unsigned tag = GPUCACHE_CONSTANT; tag <= GPUCACHE_DISCARDABLE; tag++) {
            char *marked = filled_block(pool, sizes[i], 99),
                 *next = new_block(pool, sizes[i], NULL);
            OK(gpucache_mark(marked, tag));
            sleep_and_wake(pool);
            write_contents(next, sizes[i], ++seed);
            sleep_and_wake(pool);
            CU_ASSERT(has_contents(next, sizes[i], seed));
            free_block(pool, marked, NULL);
            char *successor = filled_block(pool, sizes[i], ++seed);
            sleep_and_wake(pool);
            CU_ASSERT(successor == marked && has_contents(successor, sizes[i], seed));
            free_block(pool, successor, NULL);
            free_block(pool, next, NULL);
        }
    }
}

static void what_costs_least_sleeps_first(void) {
    restart_daemon_with("capacity=32MiB");
    gpucache_pool *pool = new_pool(SWAP ",page_size=4MiB");
    char *changing = filled_block(pool, 2 * PAGE, 1);
    filled_block(pool, PAGE, 2);
    filled_block(pool, PAGE, 0);
    OK(gpucache_mark(filled_block(pool, PAGE, 3), GPUCACHE_DISCARDABLE));
    sleep_and_wake(pool);
    write_contents(changing, 2 * PAGE, 4);
    const struct node before = node_now();
    OK(gpucache_pool_sleep(pool));
    OK(rival_takes(24 * MIB));
    CHECK_EQ(node_now().asleep, 3 * PAGE);
    OK(gpucache_buffer_remove("cuda:0", "rival", NULL));
    OK(gpucache_pool_wake(pool));
    CHECK_EQ(node_now().copied_out, before.copied_out);
    CHECK_EQ(node_now().copied_in, before.copied_in + PAGE);
}

static void a_free_or_a_close_drops_the_copy_and_wakes_nothing(void) {
    gpucache_pool *pool = new_pool(SWAP ",leak_report=off");
    char *first = filled_block(pool, PAGE, 1), *second = filled_block(pool, PAGE, 2);
    sleep_wholly(pool);
    free_block(pool, first, NULL);
    AWAIT(node_now().asleep == PAGE && node_now().backups == PAGE);
    CHECK_EQ(device_bytes(), 0);
    OK(gpucache_pool_wake(pool));
    CU_ASSERT(has_contents(second, PAGE, 2) && device_bytes() == PAGE);
    sleep_wholly(pool);
    OK(gpucache_pool_close(pool));
    AWAIT(node_now().asleep == 0 && node_now().backups == 0);
    CHECK_EQ(node_now().copied_in, PAGE);
}

static void with_no_room_for_the_copy_nothing_sleeps(void) {
    restart_daemon_with("backup_capacity=2MiB");
    gpucache_pool *pool = new_pool(SWAP);
    char *block = filled_block(pool, PAGE, 1);
    OK(gpucache_pool_sleep(pool));
    CU_ASSERT(node_set_asleep(true) != 0);
    CHECK_HAS(sandbox_read(CTL_ERR), "raise backup_capacity");
    OK(gpucache_pool_wake(pool));
    CU_ASSERT(has_contents(block, PAGE, 1));
    write_contents(block, PAGE, 0);
    sleep_wholly(pool);
    CHECK_EQ(device_bytes(), 0);
}

static void copies_of_what_stays_make_room(void) {
    restart_daemon_with("backup_capacity=4MiB");
    gpucache_pool *awake = new_pool(SWAP ",page_size=2MiB"), *pool = new_pool(SWAP);
    filled_block(awake, PAGE, 1);
    AWAIT(node_now().backups == PAGE);
    char *block = filled_block(pool, PAGE, 2);
    CHECK_EQ(sleep_and_wake(pool), PAGE);
    CU_ASSERT(has_contents(block, PAGE, 2));
}

static unsigned count_hidden_mappings(void) {
    FILE *file = fopen("/proc/self/smaps", "re");
    MUST(file);
    unsigned count = 0;
    unsigned long long kib = 0;
    for (char line[512]; fgets(line, sizeof line, file);) {
        kib = strncmp(line, "Size:", 5) == 0 ? strtoull(line + 5, NULL, 10) : kib;
        if (strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " dc") && strstr(line, " dd"))
            count += (unsigned)(kib * KIB / PAGE);
    }
    fclose(file);
    return count;
}

static void copies_are_pinned_once_ahead_and_hidden(void) {
    const struct cudasim *simulator = need_simulator();
    const uint64_t pins = simulator->calls("cudaHostRegister");
    gpucache_pool *pool = new_pool(SWAP);
    char *block = filled_block(pool, 2 * PAGE, 1);
    AWAIT(simulator->calls("cudaHostRegister") == pins + 2);
    CHECK_EQ(count_hidden_mappings(), 2);
    sleep_and_wake(pool);
    sleep_wholly(pool);
    const pid_t child = fork();
    if (child == 0)
        _exit(count_hidden_mappings() == 0 && gpucache_pool_wake(pool) == 0 &&
                      gpucache_pool_free(pool, block, NULL) == 0
                  ? 0
                  : 1);
    CHECK_EQ(sandbox_wait(child), 0);
    OK(gpucache_pool_wake(pool));
    CU_ASSERT(has_contents(block, 2 * PAGE, 1));
    CHECK_EQ(simulator->calls("cudaHostRegister"), pins + 2);
}

/* Pages of 64 MiB, as a large GPU has, then take 80 calls for a GiB each way. */
static void a_page_takes_few_calls(void) {
    const struct cudasim *simulator = need_simulator();
    const uint64_t pins = simulator->calls("cudaHostRegister");
    uint64_t calls[2];
    gpucache_pool *pool = new_pool(SWAP);
    char *blocks[2];
    for (size_t i = 0; i < 2; i++) {
        blocks[i] = new_block(pool, 4 * PAGE, NULL);
        AWAIT(simulator->calls("cudaHostRegister") == pins + 4 * (i + 1));
        for (size_t j = 0; j <= i; j++)
            write_contents(blocks[j], 4 * PAGE, i + 1);
        OK(gpucache_pool_sleep(pool));
        const uint64_t before = simulator->calls("any");
        OK(node_set_asleep(true));
        OK(gpucache_pool_wake(pool));
        calls[i] = simulator->calls("any") - before;
    }
    CU_ASSERT(calls[1] <= calls[0] + (uint64_t)4 * 2 * 5);
}

static void a_slow_sleep_is_waited_for(void) {
    restart_daemon_with("answer_timeout_ms=1000");
    gpucache_pool *pool = new_pool(SWAP ",swap_digests=off");
    filled_block(pool, PAGE, 1);
    need_simulator()->stall("cuMemUnmap", 1500);
    sleep_wholly(pool);
    CHECK_EQ(device_bytes(), 0);
}

static int stop_at_once(void *unused) {
    (void)unused;
    return 1;
}

static void a_wake_that_finds_no_room_can_be_tried_again(void) {
    restart_daemon_with("capacity=8MiB");
    gpucache_pool *hasty = new_pool(SWAP ",wait_ms=20"), *patient = new_pool(SWAP);
    char *blocks[] = {filled_block(hasty, PAGE, 1), filled_block(patient, PAGE, 2)};
    OK(gpucache_pool_sleep(hasty));
    OK(gpucache_pool_sleep(patient));
    OK(rival_takes(8 * MIB));
    CHECK_FAILS(gpucache_pool_wake(hasty), -ENOMEM, "still asleep");
    gpucache_set_interrupt(stop_at_once, NULL);
    CHECK_FAILS(gpucache_pool_wake(patient), -EINTR, "still asleep");
    gpucache_set_interrupt(NULL, NULL);
    OK(gpucache_buffer_remove("cuda:0", "rival", NULL));
    OK(gpucache_pool_wake(hasty));
    OK(gpucache_pool_wake(patient));
    CU_ASSERT(has_contents(blocks[0], PAGE, 1) && has_contents(blocks[1], PAGE, 2));
}

static void a_reset_ends_sleeping_blocks_like_others(void) {
    gpucache_pool *pool = new_pool(SWAP);
    filled_block(pool, PAGE, 1);
    sleep_wholly(pool);
    OK(cudaDeviceReset());
    OK(gpucache_pool_wake(pool));
    AWAIT(node_now().asleep == 0);
    char *block = filled_block(pool, PAGE, 2);
    CHECK_EQ(sleep_and_wake(pool), PAGE);
    CU_ASSERT(has_contents(block, PAGE, 2));
}

static void what_cannot_move_stays_and_says_why(void) {
    gpucache_pool *pool = new_pool(SWAP), *guarded = new_pool(SWAP ",guard=on");
    struct gpucache_segment segment = {.size = sizeof segment};
    OK(gpucache_export(filled_block(pool, PAGE, 1), &segment));
    close(segment.descriptor);
    OK(gpucache_pool_sleep(pool));
    CU_ASSERT(node_set_asleep(true) != 0);
    CHECK_HAS(sandbox_read(CTL_ERR), "exported");
    char *block = filled_block(guarded, KIB, 2);
    OK(gpucache_pool_sleep(guarded));
    CU_ASSERT(node_set_asleep(true) != 0);
    CHECK_HAS(sandbox_read(CTL_ERR), "guard");
    free_block(guarded, block, NULL);
}

static void a_rank_stays(void) {
    gpucache_pool *pool = new_pool(SWAP);
    filled_block(pool, PAGE, 1);
    gpucache_expect_ranks();
    OK(gpucache_pool_sleep(pool));
    CU_ASSERT(node_set_asleep(true) != 0);
    CHECK_HAS(sandbox_read(CTL_ERR), "rank");
}

static void misuse_is_explained(void) {
    gpucache_pool *pool = new_pool(SWAP), *other;
    char *block = new_block(pool, KIB, NULL);
    for (int hits = 0; hits < 3; hits++)
        free_block(pool, new_block(pool, KIB, NULL), NULL);
    OK(gpucache_pool_wake(pool));
    OK(gpucache_pool_sleep(pool));
    OK(gpucache_pool_sleep(pool));
    struct gpucache_segment segment = {.size = sizeof segment};
    CHECK_FAILS(gpucache_pool_alloc(pool, &(void *){NULL}, KIB, NULL), -EBUSY, "pool_wake");
    CHECK_FAILS(gpucache_export(block, &segment), -EBUSY, "asleep");
    CHECK_FAILS(gpucache_mark(block, GPUCACHE_CONSTANT), -EBUSY, "asleep");
    OK(gpucache_pool_wake(pool));
    CHECK_FAILS(gpucache_mark(block, 4), -EINVAL, "is no mark");
    CHECK_FAILS(gpucache_mark(block + 1, GPUCACHE_KEEP), -EINVAL, "not a live block");
    CHECK_FAILS(gpucache_pool_sleep(NULL), -EINVAL, "not an open pool");
    CHECK_FAILS(gpucache_pool_sleep(new_pool(NULL)), -EINVAL, "swap=on");
    OK(gpucache_pool_open(&other, "pinned", SWAP));
    CHECK_FAILS(gpucache_pool_wake(other), -EINVAL, "only a pool of \"cuda:N\"");
    CHECK_FAILS(gpucache_pool_open(&other, "cuda:0", SWAP ",transport=ipc"), -EINVAL, "transport");
    need_simulator()->fail("cudaDeviceGetAttribute", 1, cudaErrorUnknown, true);
    CHECK_FAILS(gpucache_pool_open(&other, "cuda:0", SWAP), -ENODEV, "virtual memory");
}

static const struct test tests[] = {
    TEST(blocks_of_every_size_and_policy_come_back),
    TEST(only_the_shortfall_moves_and_only_when_it_is_needed),
    TEST(a_sleep_waits_for_kernels_and_a_graph_outlasts_it),
    TEST(free_pages_are_not_copied),
    TEST(only_what_has_changed_is_written_out),
    TEST(without_digests_all_is_copied),
    TEST(a_kernel_that_does_not_load_is_done_without),
    TEST(a_kernel_that_misses_one_bit_is_found_out),
    TEST(marks_say_what_need_not_move),
    TEST(a_mark_harms_neither_a_neighbour_nor_a_successor),
    TEST(what_costs_least_sleeps_first),
    TEST(a_free_or_a_close_drops_the_copy_and_wakes_nothing),
    TEST(with_no_room_for_the_copy_nothing_sleeps),
    TEST(copies_of_what_stays_make_room),
    TEST(copies_are_pinned_once_ahead_and_hidden),
    TEST(a_page_takes_few_calls),
    TEST(a_slow_sleep_is_waited_for),
    TEST(a_wake_that_finds_no_room_can_be_tried_again),
    TEST(a_reset_ends_sleeping_blocks_like_others),
    TEST(what_cannot_move_stays_and_says_why),
    TEST(a_rank_stays),
    TEST(misuse_is_explained),
};

API_TESTS_MAIN("sleep", tests, ON_GPU | NEEDS_DAEMON)
