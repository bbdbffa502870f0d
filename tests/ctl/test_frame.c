/* The frames of gpucachectl top, on a made-up node with eight GPUs and hundreds of holders. */
#include <stdlib.h>
#include <string.h>

#include "client/ctl/watch/frame.h"
#include "client/ctl/watch/keys.h"
#include "client/ctl/watch/shares.h"
#include "common/bytes.h"
#include "tests/support/runner.h"
#include "tests/support/text.h"

enum { GPUS = 8, MEMORIES = GPUS + 2, EACH = 30, CLIENTS = MEMORIES * EACH, WAITERS = 20 };
enum { OUTSIDER_GPU = 5, OUTSIDER_PID = 7777, ROWS = 24, COLUMNS = 80 };

static const char *const names[MEMORIES] = {"cuda:0", "cuda:1", "cuda:2", "cuda:3", "cuda:4",
                                            "cuda:5", "cuda:6", "cuda:7", "pinned", "host"};
static Wire__Stats stats;
static struct scene scene;
static char text[1 << 16];

/* The clients of cuda:0 are all larger than any other, and in each memory the last is the largest.
 */
static unsigned pid_of(unsigned memory, unsigned rank) {
    return 1000 * (memory + 1) + EACH - 1 - rank;
}

static void fill_memory(unsigned index) {
    Wire__MemoryStats *memory = stats.memories[stats.n_memories++];
    wire__memory_stats__init(memory);
    memory->name = (char *)names[index];
    memory->device = (char *)(index < GPUS ? "GPU" : "");
    memory->total = memory->capacity = 80 * GIB;
    for (unsigned rank = 0; rank < EACH; rank++) {
        Wire__ClientStats *client = stats.clients[stats.n_clients++];
        wire__client_stats__init(client);
        client->pid = pid_of(index, rank);
        client->name = (char *)"python train_language_model.py rank 12";
        client->memory = memory->name;
        client->state = (char *)"active";
        client->idle_ms = 60000 * (uint64_t)(rank + index);
        client->leased = client->live = (index ? 100 : 2000) * MIB - rank * MIB;
        memory->leased = memory->live = memory->reserved += client->leased;
    }
}

static void start(void) {
    static Wire__Message message;
    static Wire__OutsiderStats outsider, *outsiders = &outsider;
    wire__stats__init(&stats);
    stats.memories = wire_array_new(MEMORIES, sizeof **stats.memories);
    stats.clients = wire_array_new(CLIENTS, sizeof **stats.clients);
    stats.waiters = wire_array_new(WAITERS, sizeof **stats.waiters);
    REQUIRE(stats.memories && stats.clients && stats.waiters);
    for (unsigned i = 0; i < MEMORIES; i++)
        fill_memory(i);
    for (; stats.n_waiters < WAITERS; stats.memories[0]->waiters = ++stats.n_waiters) {
        wire__waiter_stats__init(stats.waiters[stats.n_waiters]);
        stats.waiters[stats.n_waiters]->pid = 500 + (uint32_t)stats.n_waiters;
    }
    wire__outsider_stats__init(&outsider);
    outsider.pid = OUTSIDER_PID;
    outsider.name = (char *)"miner";
    outsider.memory = (char *)names[OUTSIDER_GPU];
    outsider.bytes = stats.memories[OUTSIDER_GPU]->outside = 70 * GIB;
    stats.outsiders = &outsiders;
    stats.n_outsiders = 1;
    message.stats = &stats;
    scene = (struct scene){.stats = &message, .has_keys = true};
    setenv("NO_COLOR", "1", 1);
}

static void finish(void) {
    free(stats.memories);
    free(stats.clients);
    free(stats.waiters);
}

/* Returns its lines. */
static unsigned draw(unsigned rows, unsigned columns) {
    FILE *out = fmemopen(text, sizeof text, "w");
    REQUIRE(out);
    frame_print(out, &scene, (struct extent){rows, columns});
    fclose(out);
    unsigned lines = 0;
    for (const char *c = text; *c; c++)
        lines += *c == '\n';
    return lines;
}

static void type(const char *bytes) {
    struct key_reader reader = {0};
    for (; *bytes; bytes++)
        view_press(&scene.view, key_reader_add(&reader, *bytes));
    CHECK_EQ(draw(ROWS, COLUMNS), ROWS);
}

static bool lists(unsigned pid) {
    return strstr(text, text_of("\n%7u ", pid));
}

static bool begins_with(unsigned pid) {
    return strstr(text, text_of("NAME\n%7u ", pid));
}

static void a_small_terminal_has_the_largest_holder_of_each_gpu(void) {
    start();
    type("");
    for (unsigned gpu = 0; gpu < GPUS; gpu++) {
        CHECK_SAYS(text, "\n%s ", names[gpu]);
        CU_ASSERT(lists(gpu == OUTSIDER_GPU ? OUTSIDER_PID : pid_of(gpu, 0)));
    }
    CHECK_HAS(text, "outside 70 GiB");
    CHECK_HAS(text, "waiting 20");
    CHECK_HAS(text, " python trai.. rank 12\n");
    for (const char *line = text; *line; line = strchr(line, '\n') + 1)
        CU_ASSERT(strcspn(line, "\n") <= COLUMNS);
    for (unsigned rows = 5; rows < 70; rows++)
        CHECK_EQ(draw(rows, 3 * rows), rows);
    finish();
}

static void it_scrolls_to_every_row(void) {
    start();
    type("");
    type("\033[A\033OBj");
    CU_ASSERT(begins_with(pid_of(2, 0)));
    type("\033[F");
    CHECK_SAYS(text, "-%d/%d ", CLIENTS + 1, CLIENTS + 1);
    CU_ASSERT(lists(pid_of(OUTSIDER_GPU, EACH - 1)));
    stats.n_clients = 3;
    type("");
    CHECK_HAS(text, "holders 1-4/4 ");
    stats.n_clients = CLIENTS;
    type("");
    type("\033[6~\033[1;5Q");
    CU_ASSERT(begins_with(pid_of(1, 1)));
    type("\t");
    type("G");
    CU_ASSERT(lists(500 + WAITERS - 1) && !lists(500));
    finish();
}

static void it_sorts(void) {
    start();
    type(">");
    CU_ASSERT(begins_with(OUTSIDER_PID) && lists(pid_of(0, 5)) && !lists(pid_of(1, 0)));
    type("T");
    CU_ASSERT(begins_with(pid_of(MEMORIES - 1, EACH - 1)));
    CHECK_HAS(text, "idle 38 min");
    type("N");
    CU_ASSERT(begins_with(pid_of(0, EACH - 1)));
    type("r");
    CU_ASSERT(begins_with(pid_of(MEMORIES - 1, 0)));
    CHECK_HAS(text, "by -pid");
    finish();
}

static void what_is_free_can_be_had(void) {
    Wire__MemoryStats memory = WIRE__MEMORY_STATS__INIT;
    memory.capacity = 40;
    memory.unusable = 37;
    CHECK_EQ(shares_of(&memory).free, 3);
    memory.unusable = 0;
    memory.reserved = memory.orphaned = memory.withheld = 10;
    CHECK_EQ(shares_of(&memory).free, 10);
    memory.unusable = 40;
    CU_ASSERT(shares_of(&memory).free == 0 && shares_of(&memory).taken == 40);
}

static const struct test tests[] = {
    TEST(a_small_terminal_has_the_largest_holder_of_each_gpu),
    TEST(it_scrolls_to_every_row),
    TEST(it_sorts),
    TEST(what_is_free_can_be_had),
};
TESTS_MAIN("frame", tests)
