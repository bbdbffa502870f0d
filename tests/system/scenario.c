#include "tests/system/scenario.h"

#include <CUnit/TestRun.h>
#include <glob.h>
#include <inttypes.h>
#include <setjmp.h>
#include <sys/prctl.h>

#include "tests/system/actor/runtime.h"
#include "tests/system/manager.h"

#define SIMULATOR_FOLDER "cudasim"

enum { CASES_MAX = 64 };

static struct test_case {
    char name[96];
    const struct scenario *scenario;
    enum place place;
} cases[CASES_MAX];

static const struct test_case *current;
static Wire__Message *last_books;
static uid_t daemon_uid;

static enum runtime runtime(void) {
    static long long found = -1;
    if (found < 0) {
        struct actor *scout = actor_spawn();
        found = ASK(scout, "runtime");
        actor_exit(scout);
    }
    return (enum runtime)found;
}

const char *memory_name(void) {
    return on_gpu() ? "cuda:0" : "host";
}

bool on_gpu(void) {
    return current->place != HOST;
}

bool on_simulator(void) {
    return on_gpu() && runtime() == RUNTIME_SIMULATED;
}

void scenario_pause(uint64_t since_ms, const char *what, const char *file, unsigned line) {
    if (clock_ms() - since_ms > PATIENCE_MS)
        test_abandon(what, file, line);
    sleep_us(POLL_US);
}

/* ---- The daemon ---- */

void daemon_start(const char *const *settings) {
    const char *all[16] = {"capacity=100MiB",     "headroom=0",           "idle_ms=never",
                           "cache_idle_ms=never", "lease_timeout_ms=20s", "answer_timeout_ms=20s"};
    for (size_t i = 6; *settings; i++) {
        REQUIRE(i < LENGTH(all) - 1);
        all[i] = *settings++;
    }
    manager_count(); /* so that it has taken in the last daemon's last words */
    sandbox_next_role(AS(daemon_uid, .prepare = manager_hand_over));
    sandbox_daemon_start(all);
}

void daemons_adopt(void) {
    char folder[PATH_MAX], simulator[PATH_MAX + sizeof SIMULATOR_FOLDER];
    REQUIRE(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && getcwd(folder, sizeof folder));
    snprintf(simulator, sizeof simulator, "%s/" SIMULATOR_FOLDER, folder);
    setenv("CUDASIM_DIR", simulator, 1);
}

void daemon_set_user(uid_t uid) {
    daemon_uid = uid;
}

void daemon_end(int signal) {
    CHECK_EQ(sandbox_daemon_stop(signal), signal == SIGKILL ? 128 + SIGKILL : 0);
}

struct actor *actor_open(struct actor *actor, const char *options) {
    DO(actor, "open %s daemon=require,idle_ms=never,%s", memory_name(), options);
    return actor;
}

struct actor *actor_start_as(struct role role, const char *options) {
    sandbox_next_role(role);
    return actor_open(actor_spawn(), options);
}

struct actor *actor_start(const char *options) {
    return actor_start_as(AS(0), options);
}

void daemon_dial(struct dial *dial, bool control) {
    static uint64_t token;
    struct socket_paths paths;
    struct error error;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.is_first = true;
    hello.control = control;
    hello.token = ++token;
    hello.name = program_invocation_short_name;
    if (socket_paths_find(&paths, SANDBOX_SOCKET, &error) < 0 ||
        dial_open(dial, &paths, &hello, &error) < 0)
        test_abandon(error.text, __FILE__, __LINE__);
}

void daemon_join(struct dial *dial) {
    Wire__Kept kept = WIRE__KEPT__INIT;
    daemon_dial(dial, false);
    REQUIRE(wire_send(dial->socket, &WIRE_MESSAGE(KEPT, kept, 0, &kept)) == 0);
}

Wire__Message *daemon_ask(const Wire__Message *question, Wire__Message__BodyCase expected) {
    struct dial dial;
    Wire__Message *answer = NULL;
    int descriptor;
    daemon_dial(&dial, true);
    const bool is_answered =
        wire_send(dial.socket, question) == 0 &&
        wire_receive(&dial.reader, dial.socket, PATIENCE_MS, &answer, &descriptor) == 0;
    dial_close(&dial);
    REQUIRE(is_answered && answer->body_case == expected);
    return answer;
}

void daemon_ping(struct dial *dial) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message *answer = NULL;
    int descriptor;
    REQUIRE(wire_send(dial->socket, &WIRE_MESSAGE(PING, ping, 1, &empty)) == 0);
    REQUIRE(wire_receive(&dial->reader, dial->socket, PATIENCE_MS, &answer, &descriptor) == 0);
    CHECK_EQ(answer->body_case, WIRE__MESSAGE__BODY_PONG);
    wire_message_free(answer);
}

unsigned daemon_descriptors(void) {
    struct dial dial;
    glob_t files;
    daemon_dial(&dial, true);
    daemon_ping(&dial);
    REQUIRE(glob(text_of("/proc/%d/fd/*", sandbox_daemon()), 0, NULL, &files) == 0);
    const size_t count = files.gl_pathc;
    globfree(&files);
    dial_close(&dial);
    return (unsigned)count;
}

static void forget_books(void) {
    wire_message_free(last_books);
    last_books = NULL;
}

static void check_balance(const Wire__Stats *stats, const Wire__MemoryStats *m) {
    uint64_t leased_by_clients = 0;
    for (size_t i = 0; i < stats->n_clients; i++)
        if (strcmp(stats->clients[i]->memory, m->name) == 0)
            leased_by_clients += stats->clients[i]->leased;
    REQUIRE(m->reserved == m->leased + m->pending + m->cached + m->published + m->retiring);
    REQUIRE(m->leased == leased_by_clients);
    REQUIRE(m->reserved <= m->capacity && m->peak_reserved <= m->capacity);
}

const Wire__Stats *all_books(void) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    forget_books();
    last_books =
        daemon_ask(&WIRE_MESSAGE(GET_STATS, get_stats, 1, &empty), WIRE__MESSAGE__BODY_STATS);
    for (size_t i = 0; i < last_books->stats->n_memories; i++)
        check_balance(last_books->stats, last_books->stats->memories[i]);
    return last_books->stats;
}

static uint32_t position_of(const char *memory) {
    const Wire__Stats *stats = all_books();
    for (uint32_t i = 0; i < stats->n_memories; i++)
        if (strcmp(stats->memories[i]->name, memory) == 0)
            return i;
    test_abandon("the daemon does not serve the memory", __FILE__, __LINE__);
}

uint32_t memory_position(void) {
    return position_of(memory_name());
}

const Wire__MemoryStats *books_of(const char *memory) {
    const uint32_t position = position_of(memory);
    return last_books->stats->memories[position];
}

const Wire__MemoryStats *books(void) {
    return books_of(memory_name());
}

const Wire__ClientStats *account_of(pid_t pid) {
    static const Wire__ClientStats none = WIRE__CLIENT_STATS__INIT;
    const Wire__Stats *stats = all_books();
    for (size_t i = 0; i < stats->n_clients; i++)
        if (stats->clients[i]->pid == (uint32_t)pid)
            return stats->clients[i];
    return &none;
}

static bool only_the_cache_is_left(void) {
    const Wire__Stats *stats = all_books();
    for (size_t i = 0; i < stats->n_memories; i++) {
        const Wire__MemoryStats *m = stats->memories[i];
        if (m->reserved != m->cached || m->orphaned || m->waiters)
            return false;
    }
    return stats->n_clients == 0;
}

static void remove_buffers(void) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message *list =
        daemon_ask(&WIRE_MESSAGE(GET_BUFFERS, get_buffers, 1, &empty), WIRE__MESSAGE__BODY_BUFFERS);
    for (size_t i = 0; i < list->buffers->n_buffers; i++) {
        const Wire__Buffer *buffer = list->buffers->buffers[i];
        /* The others go by themselves, perhaps at this moment. */
        if (!buffer->published || buffer->expires_in_ms)
            continue;
        Wire__BufferName name = WIRE__BUFFER_NAME__INIT;
        name.memory = buffer->memory_index;
        name.name = buffer->name;
        name.has_owner = true;
        name.owner = buffer->owner;
        wire_message_free(daemon_ask(&WIRE_MESSAGE(REMOVE_BUFFER, remove_buffer, 1, &name),
                                     WIRE__MESSAGE__BODY_DONE));
    }
    wire_message_free(list);
}

/* The buffers that it frees without having allocated them. */
static uint64_t inherited(void) {
    const char *line = strstr(sandbox_read(SANDBOX_DAEMON_LOG), "took back ");
    return line ? strtoull(line + strlen("took back "), NULL, 10) : 0;
}

void daemon_empty(void) {
    remove_buffers();
    AWAIT(only_the_cache_is_left());
    Wire__Trim trim = WIRE__TRIM__INIT;
    wire_message_free(daemon_ask(&WIRE_MESSAGE(TRIM, trim, 1, &trim), WIRE__MESSAGE__BODY_TRIMMED));
    const Wire__Stats *stats = all_books();
    uint64_t unfreed = inherited();
    for (size_t i = 0; i < stats->n_memories; i++) {
        CHECK_EQ(stats->memories[i]->reserved, 0);
        unfreed += stats->memories[i]->driver_allocations - stats->memories[i]->driver_frees;
    }
    CHECK_EQ(unfreed, 0);
}

void daemon_finish(void) {
    cast_exit();
    if (sandbox_daemon())
        daemon_empty();
    CHECK_EQ(sandbox_daemon_stop(SIGTERM), 0);
    const char *violations = sandbox_read(SIMULATOR_FOLDER "/violations");
    if (violations[0])
        test_abandon(violations, __FILE__, __LINE__);
}

/* ---- Running ---- */

static void show_state(void) {
    for (size_t i = 0; last_books && i < last_books->stats->n_memories; i++) {
        const Wire__MemoryStats *m = last_books->stats->memories[i];
        printf("--- %s, as last seen: %s leased, %s pending, %s cached, %s retiring, %s orphaned, "
               "%" PRIu64 " waiting\n",
               m->name, BYTES(m->leased), BYTES(m->pending), BYTES(m->cached), BYTES(m->retiring),
               BYTES(m->orphaned), m->waiters);
    }
    printf("--- " SANDBOX_DAEMON_LOG "\n%s", sandbox_read(SANDBOX_DAEMON_LOG));
    cast_show_logs();
}

static void set_environment(void) {
    static const char *const varied[] = {"CUDASIM_DEVICES", "CUDASIM_EXCLUSIVE", "CUDASIM_FAIL",
                                         "CUDASIM_SEED",    "CUDASIM_STALL",     "CUDASIM_VMM",
                                         "CUDASIM_MPS",     "CUDASIM_MIG",       "NOTIFY_SOCKET",
                                         "GPUCACHE_JOB",    "WATCHDOG_USEC",     "CUDASIM_NVML",
                                         "CUDASIM_WHOLE",   "CUDASIM_INTEGRATED"};
    for (size_t i = 0; i < LENGTH(varied); i++)
        unsetenv(varied[i]);
    setenv("CUDASIM_DIR", SIMULATOR_FOLDER, 1);
    /* Only on a real GPU is it the user's choice. */
    if (runtime() == RUNTIME_SIMULATED)
        unsetenv("CUDA_VISIBLE_DEVICES");
}

static void play(void) {
    set_environment();
    if (current->place == SIMULATOR && !on_simulator()) {
        test_skip("it needs the simulator");
    } else if (current->place == GPU && runtime() == RUNTIME_NONE) {
        test_skip("there is no GPU");
    } else if (current->scenario->places & USERS && !role_can_change_user()) {
        test_skip("it needs root, to start processes of other users");
    } else if (current->scenario->places & NAMESPACES && !role_can_change_pids()) {
        test_skip("it needs root with CAP_SYS_ADMIN, to make PID namespaces");
    } else {
        current->scenario->run();
        daemon_finish();
    }
}

static void run_current(void) {
    CU_pTest test = CU_get_current_test();
    for (current = cases; strcmp(current->name, test->pName) != 0;)
        current++;
    /* A fatal assertion jumps here, so that no process outlives its scenario. */
    jmp_buf abandoned, *const outer = test->pJumpBuf;
    test->pJumpBuf = &abandoned;
    if (setjmp(abandoned) == 0)
        play();
    CU_get_current_test()->pJumpBuf = outer;
    if (CU_get_number_of_failure_records() > 0)
        show_state();
    cast_dismiss();
    sandbox_daemon_stop(SIGKILL);
    manager_stop();
    daemon_uid = 0;
    forget_books();
    sandbox_empty();
}

int scenarios_run(const struct scenario *scenarios, size_t count, int argc, char **argv) {
    struct test tests[CASES_MAX];
    size_t used = 0;
    for (const struct scenario *scenario = scenarios; scenario < scenarios + count; scenario++) {
        for (unsigned place = HOST; place <= SIMULATOR; place <<= 1) {
            if (!(scenario->places & place))
                continue;
            if (used == CASES_MAX)
                abort();
            cases[used] = (struct test_case){.scenario = scenario, .place = (enum place)place};
            snprintf(cases[used].name, sizeof cases[used].name, "%s_on_%s", scenario->name,
                     place == HOST ? "host" : "gpu");
            tests[used] = (struct test){cases[used].name, run_current};
            used++;
        }
    }
    return tests_run(program_invocation_short_name, tests, used, argc, argv);
}
