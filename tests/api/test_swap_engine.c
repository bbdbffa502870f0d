/* The engine of sleep, driven as a front other than the pools would. It has the library's objects.
 */
#include <string.h>

#include "client/src/remote/memories.h"
#include "client/src/runtime/process.h"
#include "client/src/runtime/tab.h"
#include "client/src/source/obtain.h"
#include "client/src/swap/choice.h"
#include "client/src/swap/table.h"
#include "common/clock.h"
#include "tests/api/contents.h"
#include "tests/api/node.h"

#define PIECE (4 * MIB)

static const struct gpu_access read_only = {1, 0}, read_write = {1, 1};
static struct memory *memory;
static struct swap_set *set;
static struct error error;
static atomic_uint replacements, pauses;
static atomic_bool is_busy;

static void pause_gate(void *owner, uint64_t idle_ms, uint64_t drain_ms, struct error *why_not) {
    (void)owner, (void)idle_ms, (void)drain_ms;
    pauses++;
    if (is_busy)
        error_set(why_not, 0, "its kernels still run");
    else
        swap_set_quiet(set);
}

static void note_replaced(void *owner, struct piece *piece, gpu_handle handle) {
    MUST(owner == &set && piece_handle(piece) == handle);
    replacements++;
}

static void open_set(bool is_gated) {
    static const struct swap_front fronts[] = {{NULL, note_replaced}, {pause_gate, note_replaced}};
    struct options options;
    options_init(&options);
    process_init();
    OK(memory_by_name("cuda:0", &memory, &error));
    process_watch_exit(true, false);
    OK(source_open(memory, &options, &error));
    OK(swap_set_open(&set, &fronts[is_gated], &set, &options, &error));
}

static struct piece *new_piece(uint64_t size) {
    struct deadline deadline = deadline_start(0);
    struct piece *piece;
    OK(piece_create(set,
                    &(struct piece_request){.memory = memory, .size = size, .deadline = &deadline},
                    &piece, &error));
    return piece;
}

static char *map_at(struct piece *piece, void *address, struct gpu_access access) {
    if (!address)
        OK(gpu_reserve(&address, piece->size, 0));
    OK(piece_map(piece, address, piece->size));
    OK(piece_set_access(piece, address, 1, access));
    return address;
}

static char *new_filled(struct piece **piece, uint64_t seed) {
    char *address = map_at(*piece = new_piece(PIECE), NULL, read_write);
    write_contents(address, PIECE, seed);
    return address;
}

static uint64_t put_to_sleep(uint64_t bytes) {
    swap_set_quiet(set);
    return swap_sleep(memory, bytes, &error);
}

static int wake(void) {
    struct deadline deadline = deadline_start(TIME_NEVER);
    return swap_wake(set, &deadline, &error);
}

static void any_mappings_come_back_with_their_access(void) {
    open_set(false);
    struct piece *twice, *sealed, *loose;
    char *first = new_filled(&twice, 1), *second = map_at(twice, NULL, read_only);
    char *constant = new_filled(&sealed, 2), *later = new_filled(&loose, 3);
    OK(piece_set_access(sealed, constant, 1, read_only));
    OK(piece_unmap(loose, later));
    CHECK_EQ(put_to_sleep(UINT64_MAX), 3 * PIECE);
    CHECK_EQ(device_bytes(), 0);
    CHECK_EQ(piece_handle(twice), 0);
    OK(wake());
    CHECK_EQ(replacements, 6);
    map_at(loose, later, read_write);
    CU_ASSERT(has_contents(first, PIECE, 1) && has_contents(second, PIECE, 1));
    CU_ASSERT(has_contents(constant, PIECE, 2) && has_contents(later, PIECE, 3));
    struct cudasim_leaks open;
    need_simulator()->leaks(&open);
    CHECK_EQ(open.mappings, 4);
    CHECK_EQ(open.reservations, 4);
}

static void a_sleeping_piece_is_mapped_and_freed_without_a_wake(void) {
    open_set(false);
    struct piece *moved, *freed;
    char *before = new_filled(&moved, 1);
    new_filled(&freed, 2);
    CHECK_EQ(put_to_sleep(UINT64_MAX), 2 * PIECE);
    OK(piece_unmap(moved, before));
    char *after = map_at(moved, NULL, read_write);
    OK(piece_free(freed));
    CHECK_EQ(device_bytes(), 0);
    AWAIT(node_now().asleep == PIECE && node_now().backups == PIECE);
    OK(wake());
    CHECK_EQ(device_bytes(), PIECE);
    CU_ASSERT(has_contents(after, PIECE, 1));
}

static void what_is_pinned_or_held_stays(void) {
    open_set(false);
    struct piece *pinned, *other;
    char *address = new_filled(&pinned, 1);
    new_filled(&other, 2);
    CU_ASSERT(swap_pin_range(address + PIECE - 1, 1, "it is registered"));
    swap_set_hold(set, "it draws");
    CHECK_EQ(put_to_sleep(UINT64_MAX), 0);
    swap_set_hold(set, NULL);
    CHECK_EQ(put_to_sleep(UINT64_MAX), PIECE);
    CU_ASSERT(piece_handle(pinned) && !piece_pin(other, "it is too late"));
    AWAIT(strcmp(node_now().awake_reason, "it is registered") == 0);
}

static void tend_nothing(int device, uint64_t wanted) {
    (void)device, (void)wanted;
}

static void a_gate_is_asked_and_may_refuse(void) {
    open_set(true);
    struct piece *piece;
    char *address = new_filled(&piece, 1);
    tabs_set_tender(tend_nothing); /* as the shim does */
    tab_open(memory);
    tab_report(0, PIECE, PIECE);
    is_busy = true;
    CU_ASSERT(node_set_asleep(true) != 0);
    CHECK_HAS(sandbox_read(CTL_ERR), "its kernels still run");
    is_busy = false;
    OK(node_set_asleep(true));
    CU_ASSERT(pauses == 2 && !piece_handle(piece));
    OK(node_set_asleep(false));
    AWAIT(piece_handle(piece));
    CU_ASSERT(swap_set_is_quiet(set));
    OK(wake());
    CU_ASSERT(has_contents(address, PIECE, 1));
}

/* Like cuMemCreate's memory, a piece outlasts the context that has copied it. */
static void a_reset_loses_nothing(void) {
    open_set(false);
    struct piece *piece;
    char *address = new_filled(&piece, 1);
    for (uint64_t seed = 2; seed <= 3; seed++) {
        CHECK_EQ(put_to_sleep(PIECE), PIECE);
        OK(cudaDeviceReset());
        OK(wake());
        CU_ASSERT(has_contents(address, PIECE, seed - 1));
        write_contents(address, PIECE, seed);
    }
}

static void *wake_in_thread(void *address) {
    OK(wake());
    return has_contents(address, PIECE, 1) ? address : NULL;
}

static void all_wakers_return_with_the_memory_in_place(void) {
    open_set(false);
    struct piece *piece;
    char *address = new_filled(&piece, 1);
    CHECK_EQ(put_to_sleep(PIECE), PIECE);
    need_simulator()->stall("cuMemCreate", 30);
    const pthread_t threads[] = {start_thread(wake_in_thread, address),
                                 start_thread(wake_in_thread, address)};
    CU_ASSERT(join_thread(threads[0]) && join_thread(threads[1]));
    CHECK_EQ(replacements, 2);
}

/* Each call of a sleep and of a wake fails in turn, alone and with all that follow. */
static void no_failure_of_the_driver_loses_a_byte(void) {
    open_set(false);
    const struct cudasim *simulator = need_simulator();
    struct piece *pieces[2];
    char *addresses[] = {map_at(pieces[0] = new_piece(2 * MIB), NULL, read_write),
                         map_at(pieces[1] = new_piece(2 * MIB), NULL, read_write)};
    map_at(pieces[0], NULL, read_only);
    set->uses_digests = false;
    uint64_t seed = 0, calls = UINT64_MAX;
    for (unsigned nth = 0; nth <= calls; nth++) {
        for (int onwards = 0; onwards <= 1; onwards++) {
            for (size_t i = 0; i < LENGTH(pieces); i++)
                write_contents(addresses[i], 64 * KIB, ++seed);
            OK(piece_set_access(pieces[1], addresses[1], 1, read_only));
            const uint64_t before = simulator->thread_calls("any");
            simulator->fail("any", nth ? nth : 1, nth ? cudaErrorUnknown : 0, onwards);
            put_to_sleep(UINT64_MAX);
            const int r = wake();
            simulator->fail("any", 1, 0, false);
            calls = nth ? calls : simulator->thread_calls("any") - before;
            MUST(swap_set_is_quiet(set) == (r < 0));
            OK(wake());
            MUST(has_contents(addresses[0], 64 * KIB, seed - 1));
            MUST(has_contents(addresses[1], 64 * KIB, seed));
            OK(piece_set_access(pieces[1], addresses[1], 1, read_write));
        }
    }
    CU_ASSERT(calls > 20);
    CHECK_EQ(device_bytes(), 4 * MIB);
    AWAIT(node_now().asleep == 0 && node_now().own_leased == 4 * MIB);
}

static void any_shortfall_of_a_block_is_met_closely_by_few_pieces(void) {
    struct candidate pieces[128];
    size_t count = 0;
    for (uint64_t left = 20 * GIB; left > 0; left -= pieces[count++].size) {
        REQUIRE(count < LENGTH(pieces));
        pieces[count] = (struct candidate){.size = piece_size_for(left, 28 * GIB)};
    }
    for (uint64_t bytes = 2 * MIB; bytes <= 20 * GIB; bytes += align_up(bytes / 16, 2 * MIB)) {
        const size_t chosen = candidates_choose(pieces, count, bytes);
        uint64_t sum = 0;
        for (size_t i = 0; i < chosen; i++)
            sum += pieces[i].size;
        CU_ASSERT(sum >= bytes && sum <= bytes + bytes / 10);
        CU_ASSERT(bytes < GIB || chosen <= 8 * bytes / GIB);
    }
}

static const struct test tests[] = {
    TEST(any_mappings_come_back_with_their_access),
    TEST(a_sleeping_piece_is_mapped_and_freed_without_a_wake),
    TEST(what_is_pinned_or_held_stays),
    TEST(a_gate_is_asked_and_may_refuse),
    TEST(a_reset_loses_nothing),
    TEST(all_wakers_return_with_the_memory_in_place),
    TEST(no_failure_of_the_driver_loses_a_byte),
    TEST(any_shortfall_of_a_block_is_met_closely_by_few_pieces),
};

API_TESTS_MAIN("swap_engine", tests, ON_GPU | NEEDS_DAEMON)
