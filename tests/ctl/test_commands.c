/* The command line, stats, trim and inspect. */
#include <gpucache.h>
#include <string.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/macros.h"
#include "tests/ctl/fixture.h"
#include "tests/support/runner.h"

static void help_and_version_need_no_daemon(void) {
    const struct outcome *run = CTL("--help");
    CHECK_EQ(run->status, 0);
    CHECK_HAS(run->out, "replay --take-turns");
    CHECK_HAS(run->out, "Examples:");
    CHECK_HAS(CTL("run", "--help")->out, "--reserve SIZE");
    CU_ASSERT_PTR_NULL(strstr(CTL("help", "run")->out, "--passes"));
    CHECK_HAS(CTL("--version")->out, gpucache_version());
}

static void wrong_usage_is_named(void) {
    static const struct {
        const char *arguments[5], *message;
    } cases[] = {
        {{NULL}, "name a command"},
        {{"status"}, "unknown command \"status\"; did you mean stats?"},
        {{"help", "ls"}, "unknown command \"ls\" (see"},
        {{"stats", "--colour"}, "unknown option --colour (see"},
        {{"stats", "--jsn"}, "did you mean --json?"},
        {{"stats", "--mem=host"}, "unknown option --mem; did you mean --memory?"},
        {{"stats", "--json=1"}, "--json takes no value"},
        {{"stats", "-json"}, "unknown option -json"},
        {{"stats", "--cache-only"}, "stats does not take --cache-only"},
        {{"stats", "--by=job"}, "client, user, cgroup or label"},
        {{"stats", "--pid=1x"}, "--pid takes"},
        {{"metrics", "--by=label"}, "--by user, cgroup or client"},
        {{"events", "--kind=refusal,"}, "--kind takes some of refusal,"},
        {{"events", "--since=10"}, "--since takes a time"},
        {{"top", "--interval=1ms"}, "at least 100ms"},
        {{"trim", "host"}, "takes no argument"},
        {{"trim", "--memory"}, "--memory needs a value"},
        {{"replay"}, "needs a file"},
        {{"replay", "a", "b"}, "--take-turns"},
        {{"replay", "--passes", "0", "a"}, "from 1 to"},
        {{"replay", "--take-turns", "--passes=2", "a"},
         "replay --take-turns does not take --passes"},
        {{"limit", "--limit=1G"}, "whose limit"},
        {{"limit", "--each-user"}, "give --limit"},
        {{"limit", "--user=no one", "--limit=1G"}, "no user"},
        {{"limit", "--pid=", "--limit=1G"}, "--pid needs a value"},
        {{"run", "--"}, "needs a command"},
        {{"run", "--wait=soon", "true"}, "--wait takes a time"},
        {{"put", "a"}, "needs a name and a file"},
        {{"get", "a", "b", "c"}, "at most a name and one file"},
        {{"inspect", "-", "-"}, "only one of the files"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const struct outcome *run = ctl_finish(ctl_start(cases[i].arguments));
        CHECK_EQ(run->status, 2);
        CHECK_HAS(run->err, cases[i].message);
        CU_ASSERT_STRING_EQUAL(run->out, "");
    }
}

static void a_missing_daemon_is_named(void) {
    fixture_daemon(0);
    sandbox_write("a.csv", LOG_HEADER "1,t,allocate,0x1,1,0\n");
    static const char *const commands[][5] = {{"stats"},
                                              {"top"},
                                              {"events", "--follow"},
                                              {"metrics"},
                                              {"trim"},
                                              {"limit"},
                                              {"run", "true"},
                                              {"buffers"},
                                              {"put", "a", "a.csv"},
                                              {"get", "a"},
                                              {"rm", "a"},
                                              {"replay", "--memory=host", "a.csv"},
                                              {"replay", "--memory=host", "--take-turns", "a.csv"}};
    for (size_t i = 0; i < LENGTH(commands); i++) {
        const struct outcome *run = ctl_finish(ctl_start(commands[i]));
        CHECK_EQ(run->status, 3);
        CHECK_HAS(run->err, SANDBOX_SOCKET);
        CHECK_LACKS(run->err, "gpucache_");
    }
}

static void inspect_keeps_a_file_name_as_text(void) {
    static const char name[] = "a\"\033[2J\xff.csv";
    sandbox_write(name, LOG_HEADER "1,t,allocate,0x1,100,0\n2,t,free,0x1,100,0x50\n");
    const json_t *trace = item_at(json_of(CTL("inspect", "--json", name)), "traces", 0);
    CU_ASSERT_STRING_EQUAL(text_at(trace, "name"), "a\"\\x1b[2J\\xff");
    CHECK_EQ(count_at(trace, "threads"), 2);
    CHECK_EQ(count_at(trace, "streams"), 2);
    CHECK_EQ(count_at(trace, "peak_requested"), 100);
    CHECK_HAS(CTL("inspect", name)->out, "a\"\\x1b[2J\\xff\n");
}

static void a_snapshot_in_place_of_a_trace_is_recognised(void) {
    sandbox_write("a.pickle", "\x80\x04}\x94.\n");
    const struct outcome *run = CTL("inspect", "a.pickle");
    CHECK_EQ(run->status, 5);
    CHECK_HAS(run->err, "python -m gpucache.snapshot");
}

static void check_stats_of_one_client(void) {
    const json_t *stats = json_of(CTL("stats", "--json"));
    const json_t *host = host_in(stats), *client = item_at(stats, "clients", 0);
    CHECK_EQ(count_at(host, "capacity"), GIB);
    CHECK_EQ(count_at(host, "reserved"), 192 * MIB);
    CHECK_EQ(count_at(host, "peak_reserved"), 192 * MIB);
    CHECK_EQ(count_at(host, "leased"), 192 * MIB);
    CHECK_EQ(count_at(host, "pending") + count_at(host, "cached") + count_at(host, "published") +
                 count_at(host, "retiring"),
             0);
    CHECK_EQ(count_at(client, "pid"), getpid());
    CHECK_HAS(text_at(client, "name"), "test-commands");
    CHECK_HAS(text_at(client, "memory"), "host");
    CHECK_EQ(count_at(client, "uid"), geteuid());
    CU_ASSERT(*text_at(client, "user"));
    CHECK_EQ(count_at(client, "live"), 64 * MIB);
    CHECK_EQ(count_at(client, "requested"), 64 * MIB - 1);

    const struct outcome *run = CTL("stats");
    CHECK_EQ(run->status, 0);
    CHECK_HAS(run->out, BYTES(128 * MIB));
    CHECK_HAS(run->out, "test-commands\n");
    CHECK_HAS(run->out, " host    memfd ");
    CU_ASSERT_PTR_NULL(strchr(run->out, '\033'));
}

static void stats_show_a_client_and_trim_takes_its_idle_memory(void) {
    fixture_daemon(GIB);
    CHECK_HAS(CTL("stats")->out, "No clients.");
    gpucache_pool *pool;
    void *live, *idle;
    REQUIRE(gpucache_pool_open(&pool, "host", "daemon=require,idle_ms=3600000") == 0);
    REQUIRE(gpucache_pool_alloc(pool, &live, 64 * MIB - 1, NULL) == 0);
    REQUIRE(gpucache_pool_alloc(pool, &idle, 128 * MIB, NULL) == 0);
    REQUIRE(gpucache_pool_free(pool, idle, NULL) == 0);
    check_stats_of_one_client();

    CHECK_EQ(count_at(json_of(CTL("trim", "--cache-only", "--json")), "freed"), 0);
    const json_t *trimmed = json_of(CTL("trim", "--memory", "host", "--json"));
    CHECK_EQ(count_at(trimmed, "freed"), 128 * MIB);
    CHECK_EQ(count_at(trimmed, "remaining"), 0);
    CHECK_EQ(count_at(host_in(json_of(CTL("stats", "--json"))), "reserved"), 64 * MIB);
    CHECK_HAS(CTL("trim")->out, "Freed 0 B.");

    const struct outcome *run = CTL("trim", "--memory", "cuda:99");
    CHECK_EQ(run->status, 3);
    CHECK_HAS(run->err, "cuda:99");
    CHECK_EQ(gpucache_pool_close(pool), 0);
}

static const struct test tests[] = {
    TEST(help_and_version_need_no_daemon),
    TEST(wrong_usage_is_named),
    TEST(a_missing_daemon_is_named),
    TEST(inspect_keeps_a_file_name_as_text),
    TEST(a_snapshot_in_place_of_a_trace_is_recognised),
    TEST(stats_show_a_client_and_trim_takes_its_idle_memory),
};
TESTS_MAIN("commands", tests)
