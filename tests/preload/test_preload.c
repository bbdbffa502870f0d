/* gpucachectl run --preload, with programs that know nothing of gpucache. */
#include <cuda_runtime_api.h>
#include <unistd.h>

#include "tests/system/scenario.h"

#define ORDINARY "tests/preload/ordinary-shared"
#define RUN(...) CTL_AS((struct role){0}, "run", __VA_ARGS__)

static const char *const behaviours[] = {"frees_wait", "in_stream_order", "other_kinds", "errors",
                                         "graphs"};

/* Valid until the next call. */
static const char *path_of(const char *program) {
    static char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s", built_program(program));
    return path;
}

static struct actor *start_with(const char *options, const char *flag) {
    setenv("GPUCACHE_OPTIONS", options, 1);
    const char *const argv[] = {CTL_PROGRAM,       "run", "--preload", flag ? flag : "--",
                                path_of(ORDINARY), NULL};
    struct actor *program = actor_spawn_by(argv);
    unsetenv("GPUCACHE_OPTIONS");
    DO(program, "start");
    return program;
}

static struct actor *start(const char *options) {
    char all[128];
    snprintf(all, sizeof all, "daemon=require,idle_ms=never,%s", options);
    return start_with(all, NULL);
}

static void check_behaviours(struct actor *program) {
    for (size_t i = 0; i < LENGTH(behaviours); i++)
        DO(program, "%s", behaviours[i]);
}

/* So what the next test asks of the preload library is what CUDA does. */
static void the_program_runs_alone(void) {
    setenv("CUDASIM_STALL", "cudaFree:sync,cudaFreeHost:sync", 1);
    struct actor *program = actor_spawn_by((const char *const[]){ORDINARY, NULL});
    DO(program, "start");
    check_behaviours(program);
}

static void it_behaves_the_same_when_served(void) {
    static const char *const transports[] = {"transport=auto", "transport=local"};
    DAEMON(NULL);
    for (size_t i = 0; i < LENGTH(transports); i++) {
        struct actor *program = start(transports[i]);
        check_behaviours(program);
        CU_ASSERT(books()->leased >= 40 * MIB);
        actor_exit(program);
        AWAIT(books()->leased == 0);
    }
}

static void each_kind_of_memory_is_the_daemons(void) {
    DAEMON(NULL);
    struct actor *program = start("");
    DO(program, "in_stream_order");
    CU_ASSERT(books()->leased > 0);
    DO(program, "hold_pinned 40");
    CU_ASSERT(books_of("pinned")->leased >= 40 * MIB);
    CHECK_EQ(strlen(sandbox_read(program->log)), 0);
}

static void two_take_turns_in_room_for_one(void) {
    setenv("CUDASIM_DEVICES", "128", 1);
    DAEMON(NULL);
    struct actor *a = start(""), *b = start("wait_ms=30s");
    DO(a, "hold 80");
    CHECK_EQ(ASK(b, "free_mib"), 20);
    tell(b, "hold 80");
    AWAIT(books()->waiters == 1);
    DO(a, "let_go");
    DONE(b);
    CHECK_EQ(ASK(a, "hold 80"), cudaErrorMemoryAllocation);
    CHECK_SAYS(sandbox_read(a->log), "pid %d (ordinary-shared) holds 80 MiB", b->pid);
    DO(b, "let_go");
    CHECK_EQ(ASK(a, "free_mib"), 100);
    DO(a, "hold 80");
    DO(a, "let_go");
    CHECK_EQ(books()->driver_allocations, 1);
}

static void a_free_in_a_capture_waits_for_its_end(void) {
    DAEMON(NULL);
    struct actor *a = start(""), *b = start("");
    DO(a, "hold 80");
    DO(a, "capturing 1");
    DO(a, "capturing 0");
    DO(b, "hold 80");
}

static void a_reset_frees_all_and_the_device_goes_on(void) {
    DAEMON(NULL);
    struct actor *program = start("");
    DO(program, "hold 80");
    DO(program, "reset");
    AWAIT(books()->leased == 0);
    DO(program, "start");
    DO(program, "hold 80");
    DO(program, "let_go");
    DO(program, "reset");
}

static void an_export_is_refused_with_the_reason(void) {
    DAEMON(NULL);
    struct actor *program = start("transport=local");
    DO(program, "hold 40");
    CHECK_EQ(ASK(program, "export_held"), cudaErrorInvalidValue);
    CHECK_HAS(sandbox_read(program->log), "without --preload");
}

static void check_daemon_is_started(const char *flag) {
    daemons_adopt();
    struct actor *program = start_with("", flag);
    DO(program, "hold 40");
    CHECK_EQ(books()->leased, 40 * MIB);
    CHECK_EQ(ASK(program, "hold 40"), flag ? cudaErrorMemoryAllocation : cudaSuccess);
    const pid_t daemon = (pid_t)all_books()->pid;
    actor_exit(program);
    kill(daemon, SIGTERM);
    CHECK_EQ(sandbox_wait(daemon), 0);
}

static void a_daemon_is_started_for_the_program(void) {
    check_daemon_is_started(NULL);
}

static void a_daemon_is_started_for_a_limit(void) {
    check_daemon_is_started("--limit=60MiB");
}

static bool can_preload_into_a_shell(void) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    test_skip("a sanitized library loads only into a sanitized program");
    return false;
#else
    return true;
#endif
}

static void a_shell_loads_and_starts_nothing(void) {
    if (!can_preload_into_a_shell())
        return;
    CHECK_EQ(RUN("--preload", "sh", "-c", "grep '\\.so' /proc/$$/maps; exit 7"), 7);
    CHECK_HAS(sandbox_read(CTL_OUT), "libgpucache-preload.so");
    CU_ASSERT(!strstr(sandbox_read(CTL_OUT), "libcudart"));
    CU_ASSERT(!strstr(sandbox_read(CTL_OUT), "libgpucache.so"));
    CHECK_EQ(strlen(sandbox_read(CTL_ERR)), 0);
    CU_ASSERT(access(SANDBOX_SOCKET ".log", F_OK) < 0);
}

static void a_static_runtime_draws_a_warning(void) {
    CHECK_EQ(RUN("--preload", path_of("tests/preload/ordinary-static")), 0);
    CHECK_HAS(sandbox_read(CTL_ERR), "ordinary-static links the CUDA runtime statically");
    CHECK_EQ(RUN("--preload", path_of(ORDINARY)), 0);
    CU_ASSERT(!strstr(sandbox_read(CTL_ERR), "statically"));
}

static void another_major_version_keeps_its_own_runtime(void) {
    CHECK_EQ(RUN("--preload", path_of("tests/preload/other-major")), 0);
    CHECK_HAS(sandbox_read(CTL_ERR), "other-major uses CUDA 7, and this gpucache is for CUDA");
    CHECK_HAS(sandbox_read(CTL_ERR), "other-major loaded CUDA, but allocated nothing through");
}

static const struct scenario scenarios[] = {
    SCENARIO(the_program_runs_alone, GPU),
    SCENARIO(it_behaves_the_same_when_served, GPU),
    SCENARIO(each_kind_of_memory_is_the_daemons, GPU),
    SCENARIO(two_take_turns_in_room_for_one, GPU),
    SCENARIO(a_free_in_a_capture_waits_for_its_end, GPU),
    SCENARIO(a_reset_frees_all_and_the_device_goes_on, GPU),
    SCENARIO(an_export_is_refused_with_the_reason, GPU),
    SCENARIO(a_daemon_is_started_for_the_program, GPU),
    SCENARIO(a_daemon_is_started_for_a_limit, GPU),
    SCENARIO(a_shell_loads_and_starts_nothing, HOST),
    SCENARIO(a_static_runtime_draws_a_warning, HOST),
    SCENARIO(another_major_version_keeps_its_own_runtime, HOST),
};

int main(int argc, char **argv) {
    /* ASan wants to be loaded first, lest a library take over malloc(). This one does not. */
    char options[1024];
    const char *given = getenv("ASAN_OPTIONS");
    snprintf(options, sizeof options, "verify_asan_link_order=0:%s", given ? given : "");
    setenv("ASAN_OPTIONS", options, 1);
    return scenarios_run(scenarios, LENGTH(scenarios), argc, argv);
}
