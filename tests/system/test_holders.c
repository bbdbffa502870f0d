/* Who holds the memory: names, gpucachectl stats by user and by label, and metrics. */
#include "proto/page.h"
#include "tests/support/ctl_json.h"
#include "tests/system/scenario.h"

static void labels_are_added_up(void) {
    DAEMON(NULL);
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "label 3 1024 weights");
    DO(a, "label 1 64 \"\033[2J\xff");
    DO(a, "alloc 0 4");
    DO(a, "alloc 1 2");
    DO(a, "free 1");
    DO(b, "label 1 512 halo");
    const json_t *stats = CTL_JSON(AS(0), "stats", "--by=label");
    CHECK_EQ(count_of(stats, "labels"), 4);
    const json_t *weights = row_with(stats, "labels", "label", "weights");
    CU_ASSERT(count_at(weights, "live") == 3 * MIB && count_at(weights, "blocks") == 3);
    CHECK_EQ(count_at(weights, "pid"), a->pid);
    CHECK_HAS(text_at(weights, "memory"), memory_name());
    CHECK_EQ(count_at(row_with(stats, "labels", "label", ""), "live"), 4 * MIB);
    CHECK_EQ(count_at(row_with(stats, "labels", "label", "\"\\x1b[2J\\xff"), "live"), 64 * KIB);
    CHECK_EQ(CTL_AS(AS(0), "stats", "--by=label", "--pid", text_of("%d", b->pid)), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "actor: \"halo\"\n");
    CU_ASSERT_PTR_NULL(strstr(sandbox_read(CTL_OUT), "weights"));
}

static void the_largest_of_many_labels_are_named(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "label 3000 4");
    DO(a, "label 1 2048 large");
    const json_t *stats = CTL_JSON(AS(0), "stats", "--by=label");
    CHECK_EQ(count_of(stats, "labels"), 33);
    CHECK_EQ(count_at(row_with(stats, "labels", "label", "large"), "live"), 2 * MIB);
    const json_t *rest = row_with(stats, "labels", "label", "");
    CU_ASSERT(json_is_true(json_object_get(rest, "is_rest")));
    CHECK_EQ(count_at(rest, "blocks"), 3000 - 31);
    CHECK_EQ(count_at(rest, "live"), 4 * KIB * (3000 - 31));
}

static void a_growing_table_is_counted_once(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "label 500 1 first");
    tell(a, "label 10000 1 later");
    do
        CHECK_EQ(
            count_at(row_with(CTL_JSON(AS(0), "stats", "--by=label"), "labels", "label", "first"),
                     "blocks"),
            500);
    while (!has_answered(a));
    DONE(a);
}

static void a_stopped_client_is_left_out(void) {
    DAEMON("answer_timeout_ms=100");
    struct actor *a = actor_start("");
    DO(a, "label 1 64 halo");
    process_stop(a->pid);
    const json_t *stats = CTL_JSON(AS(0), "stats", "--by=label");
    CHECK_EQ(json_integer_value(item_at(stats, "missing_pids", 0)), a->pid);
    kill(a->pid, SIGCONT);
    AWAIT(count_of(CTL_JSON(AS(0), "stats", "--by=label"), "labels") == 1);
}

static void users_are_added_up(void) {
    DAEMON(NULL);
    DO(actor_start_as(AS(BOB), ""), "alloc 0 24");
    DO(actor_start_as(AS(ALICE), ""), "alloc 0 20");
    DO(actor_start_as(AS(ALICE), ""), "alloc 0 22");
    const json_t *first = item_at(CTL_JSON(AS(0), "stats", "--by=user"), "users", 0);
    CU_ASSERT(count_at(first, "uid") == ALICE && count_at(first, "clients") == 2);
    CHECK_EQ(count_at(first, "held"), 42 * MIB);
    CHECK_EQ(count_of(CTL_JSON(AS(BOB), "stats", "--by=user"), "users"), 1);
    CHECK_EQ(count_of(CTL_JSON(AS(BOB), "stats", "--by=label"), "labels"), 1);

    CHECK_EQ(CTL_AS(AS(BOB), "metrics", "--by=user"), 0);
    CHECK_SAYS(sandbox_read(CTL_OUT), "\ngpucache_live_bytes{memory=\"host\"} %d\n", 66 << 20);
    CHECK_SAYS(sandbox_read(CTL_OUT), "uid=\"%d\",user=\"%d\"} %d\n", BOB, BOB, 24 << 20);
    CU_ASSERT_PTR_NULL(strstr(sandbox_read(CTL_OUT), text_of("\"%d\"", ALICE)));
}

static void a_buffer_counts_for_its_owner_in_every_view(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "put weights 20 mode=0600");
    CHECK_EQ(account_of(a->pid)->published, 20 * MIB);
    CHECK_EQ(count_at(item_at(CTL_JSON(AS(0), "stats", "--by=user"), "users", 0), "held"),
             20 * MIB);
    actor_exit(a);
    AWAIT(all_books()->n_clients == 0);
    CHECK_EQ(count_at(item_at(CTL_JSON(AS(0), "stats", "--by=user"), "users", 0), "held"),
             20 * MIB);
    CHECK_EQ(count_at(item_at(CTL_JSON(AS(0), "stats", "--by=cgroup"), "cgroups", 0), "published"),
             20 * MIB);
    static const char *const views[][2] = {{"stats", "--by=client"},
                                           {"stats", "--by=label"},
                                           {"top", "--interval=1s"},
                                           {"metrics", "--by=client"}};
    for (size_t i = 0; i < LENGTH(views); i++) {
        CHECK_EQ(CTL_AS(AS(0), views[i][0], views[i][1]), 0);
        CHECK_HAS(sandbox_read(CTL_OUT), "weights");
    }
    CHECK_SAYS(sandbox_read(CTL_OUT), "pid=\"0\",name=\"weights\"} %d\n", 20 << 20);
}

static void outsiders_are_shown_and_lessen_what_is_free(void) {
    setenv("CUDASIM_DEVICES", "256", 1);
    DAEMON("cuda.capacity=200MiB");
    struct actor *a = actor_start(""), *outsider = actor_spawn();
    DO(a, "alloc 0 20");
    DO(outsider, "cudaMalloc 40");
    const json_t *gpu = row_with(CTL_JSON(AS(0), "stats"), "memories", "name", "cuda:0");
    CU_ASSERT(count_at(gpu, "outside") == 40 * MIB && count_at(gpu, "free") == 180 * MIB);
    DO(outsider, "cudaMalloc 160");
    const json_t *stats = CTL_JSON(AS(0), "stats", "--by=user");
    CHECK_EQ(count_at(row_with(stats, "memories", "name", "cuda:0"), "free"), 36 * MIB);
    REQUIRE(count_of(stats, "outsiders") == 1);
    CHECK_EQ(count_at(item_at(stats, "outsiders", 0), "pid"), outsider->pid);
    CHECK_EQ(count_at(item_at(stats, "outsiders", 0), "bytes"), 200 * MIB);
    CHECK_EQ(count_at(item_at(stats, "users", 0), "outside"), 200 * MIB);

    CHECK_EQ(CTL_AS(AS(0), "top"), 0);
    CHECK_SAYS(sandbox_read(CTL_OUT), "NAME\n%7d ", outsider->pid);
    CHECK_EQ(CTL_AS(AS(0), "metrics", "--by=client"), 0);
    CHECK_SAYS(sandbox_read(CTL_OUT), "pid=\"%d\",name=\"actor\"} %d\n", outsider->pid, 200 << 20);
    CTL_AS(AS(0), "doctor");
    CHECK_HAS(sandbox_read(CTL_OUT), "programs outside gpucache hold 200 MiB; 36 MiB is free");
    actor_exit(outsider);
    AWAIT(books()->outside == 0);
}

static void hits_end_idleness_and_a_restart_does_not(void) {
    DAEMON(NULL);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 1");
    const uint64_t leases = books()->leases;
    AWAIT(account_of(a->pid)->idle_ms > 400);
    const uint64_t before_hits_ms = clock_ms();
    DO(a, "alloc 1 1");
    DO(a, "free 1");
    /* Without the hits it would stay 400 ms ahead. */
    for (uint64_t idle_ms; idle_ms = account_of(a->pid)->idle_ms,
                           idle_ms > clock_ms() - before_hits_ms + PAGE_TICK_MS;)
        scenario_pause(before_hits_ms, "never: the hits count", __FILE__, __LINE__);
    CHECK_EQ(books()->leases, leases);

    AWAIT(account_of(a->pid)->idle_ms > 400);
    daemon_end(SIGKILL);
    DAEMON(NULL);
    AWAIT(strcmp(account_of(a->pid)->state, "active") == 0);
    AWAIT(account_of(a->pid)->requested == MIB); /* It fills its new page after its hello. */
    const Wire__Stats *stats = all_books();
    CU_ASSERT(stats->clients[0]->idle_ms > stats->uptime_ms || stats->uptime_ms > 400);
}

static void arenas_beyond_the_page_count_too(void) {
    enum { POOLS = PAGE_COUNTERS_MAX + 10, KEPT_MIB = 34 * POOLS };
    DAEMON(text_of("capacity=%dMiB", KEPT_MIB + 100));
    struct actor *a = actor_start(""), *b = actor_start("");
    DO(a, "pools %d 34", POOLS);
    DO(a, "alloc 0 80");
    CU_ASSERT(books()->live == (KEPT_MIB + 80) * MIB && books()->idle == 0);
    DO(a, "free 0");
    CHECK_EQ(books()->idle, 80 * MIB); /* at once, or a neighbour would be refused */
    DO(a, "alloc 0 80");
    AWAIT(books()->idle == 0);
    DO(a, "free 0");
    DO(b, "alloc 0 80");
    DO(a, "alloc 1 20");
    DO(a, "close");
    CHECK_EQ(account_of(a->pid)->live, KEPT_MIB * MIB);

    daemon_end(SIGKILL);
    DAEMON(text_of("capacity=%dMiB", KEPT_MIB + 100));
    AWAIT(strcmp(account_of(a->pid)->state, "active") == 0);
    AWAIT(account_of(a->pid)->live == KEPT_MIB * MIB);
}

static void take_a_name(void) {
    setenv("GPUCACHE_CLIENT_NAME", "a\"b\\c\n", 1);
    setenv("RANK", "3", 1);
    setenv("WORLD_SIZE", "8", 1);
}

static void a_chosen_name_stays_text_in_metrics(void) {
    DAEMON(NULL);
    struct actor *a = actor_start_as(AS(0, .prepare = take_a_name), "");
    DO(a, "alloc 0 20");
    CHECK_HAS(account_of(a->pid)->name, "a\"b\\c\\x0a rank 3");
    CHECK_EQ(CTL_AS(AS(0), "metrics", "--by=client"), 0);
    CHECK_SAYS(sandbox_read(CTL_OUT), "pid=\"%d\",name=\"a\\\"b\\\\c\\\\x0a rank 3\"} %d\n", a->pid,
               20 << 20);
    CHECK_EQ(CTL_AS(AS(0), "metrics"), 0);
    CU_ASSERT_PTR_NULL(strstr(sandbox_read(CTL_OUT), "pid="));
}

static const struct scenario scenarios[] = {
    SCENARIO(labels_are_added_up, HOST | GPU),
    SCENARIO(the_largest_of_many_labels_are_named, HOST),
    SCENARIO(a_growing_table_is_counted_once, HOST),
    SCENARIO(a_stopped_client_is_left_out, HOST),
    SCENARIO(users_are_added_up, HOST | USERS),
    SCENARIO(a_buffer_counts_for_its_owner_in_every_view, HOST | GPU),
    SCENARIO(outsiders_are_shown_and_lessen_what_is_free, SIMULATOR),
    SCENARIO(hits_end_idleness_and_a_restart_does_not, HOST),
    SCENARIO(arenas_beyond_the_page_count_too, HOST),
    SCENARIO(a_chosen_name_stays_text_in_metrics, HOST),
};
SCENARIOS_MAIN(scenarios)
