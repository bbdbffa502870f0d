#include "tests/sweep/trial.h"

#include <dirent.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/macros.h"
#include "proto/dial.h"
#include "tests/support/runner.h"
#include "tests/support/sandbox.h"
#include "tests/sweep/plan.h"

#define JOB_TEXT "5eed"
enum { JOB = 0x5eed, PATIENCE_MS = 20000, POLL_US = 1000, TEXT_BYTES = 256 };

struct stage {
    const struct fault *fault;
    const struct trial *clean;
    struct trial *trial;
    struct plan *plan;
    pid_t daemon, client;
    int client_input;
    struct dial job;
};

/* Evaluates to whether the condition came true in time. */
#define EVENTUALLY(condition)                                                                      \
    __extension__({                                                                                \
        const uint64_t deadline_ms = clock_ms() + PATIENCE_MS;                                     \
        bool holds;                                                                                \
        while (!(holds = (condition)) && clock_ms() < deadline_ms)                                 \
            sleep_us(POLL_US);                                                                     \
        holds;                                                                                     \
    })

/* ---- Processes ---- */

static bool has_ended(pid_t pid) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid != 0;
}

static int reap(pid_t *pid) {
    if (!EVENTUALLY(has_ended(*pid)))
        kill(*pid, SIGKILL);
    const int status = sandbox_wait(*pid);
    *pid = 0;
    return status;
}

static bool says(const char *log, const char *words) {
    return strstr(sandbox_read(log), words);
}

/* The simulator's own files count too, so a leaked VMM handle shows. */
static unsigned count_descriptors(pid_t pid) {
    char path[TEXT_BYTES];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    unsigned count = 0;
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

static bool has_few_descriptors(struct stage *stage, enum victim who) {
    const unsigned count = count_descriptors(who == DAEMON ? stage->daemon : stage->client);
    stage->trial->descriptors[who] = count;
    return !stage->clean || count <= stage->clean->descriptors[who];
}

/* For the next process that is started. LeakSanitizer fails one that exits with a leak. */
static void prepare_environment(const struct fault *fault, enum victim who) {
    char text[2 * PATH_MAX];
    unsetenv("LD_PRELOAD");
    unsetenv("CUDASIM_FAIL");
    if (fault->victim != who)
        return;
    snprintf(text, sizeof text, "%s:" LEAK_CHECKER, built_program("tests/sweep/libshortage.so"));
    setenv("LD_PRELOAD", text, 1);
    snprintf(text, sizeof text, "any:%" PRIu64 "%s:%d", fault->nth, fault->onwards ? "+" : "",
             fault->cuda_error);
    if (fault->cuda_error && fault->nth)
        setenv("CUDASIM_FAIL", text, 1);
}

/* A run with a fault may have to sit out its timeouts, so they are short. The clean run must not.
 */
static void start_daemon(struct stage *stage) {
    char capacity[TEXT_BYTES], limit[TEXT_BYTES];
    snprintf(capacity, sizeof capacity, "capacity=%dMiB", CAPACITY_MIB);
    snprintf(limit, sizeof limit, "limit.client=%dMiB", LIMIT_MIB);
    prepare_environment(stage->fault, DAEMON);
    stage->daemon = sandbox_daemon_spawn(
        (const char *const[]){
            capacity, limit, "headroom=0", "limit.user=1GiB", "idle_ms=never",
            "cache_idle_ms=never", "context_idle_ms=never",
            "wait_for_driver=off", /* each new process would fail its first call again */
            stage->clean ? "lease_timeout_ms=300" : "lease_timeout_ms=20s",
            stage->clean ? "answer_timeout_ms=300" : "answer_timeout_ms=20s", NULL},
        SANDBOX_DAEMON_LOG);
}

static void start_client(struct stage *stage) {
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    const int log = open("client.log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    prepare_environment(stage->fault, LIBRARY);
    stage->client =
        sandbox_spawn((const char *const[]){"tests/sweep/sweep-client",
                                            stage->clean ? "wait_ms=300" : "wait_ms=20s", NULL},
                      (const int[]){ends[0], log, fcntl(log, F_DUPFD_CLOEXEC, 0)});
    stage->client_input = ends[1];
}

/* ---- Asking the daemon, which may be failing ---- */

static bool connect_to_daemon(struct dial *dial) {
    struct socket_paths paths;
    struct error error;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.is_first = true;
    hello.control = true;
    return socket_paths_find(&paths, SANDBOX_SOCKET, &error) == 0 &&
           dial_open(dial, &paths, &hello, &error) == 0;
}

/* NULL if there is no answer. Valid until the next question. */
static const Wire__Message *ask_on(struct dial *dial, const Wire__Message *question) {
    static Wire__Message *answer;
    int descriptor;
    wire_message_free(answer);
    answer = NULL;
    if (wire_send(dial->socket, question) == 0)
        wire_receive(&dial->reader, dial->socket, PATIENCE_MS, &answer, &descriptor);
    return answer;
}

static const Wire__Message *ask(const Wire__Message *question, Wire__Message__BodyCase expected) {
    struct dial dial;
    if (!connect_to_daemon(&dial))
        return NULL;
    const Wire__Message *answer = ask_on(&dial, question);
    dial_close(&dial);
    return answer && answer->body_case == expected ? answer : NULL;
}

static bool own_job(struct stage *stage) {
    Wire__StartJob job = WIRE__START_JOB__INIT;
    job.job = JOB;
    job.limit = (char *)"100%";
    job.reserve = (char *)"2MiB";
    const Wire__Message *answer =
        connect_to_daemon(&stage->job)
            ? ask_on(&stage->job, &WIRE_MESSAGE(START_JOB, start_job, 1, &job))
            : NULL;
    return answer && answer->body_case == WIRE__MESSAGE__BODY_DONE;
}

static bool start_job(struct stage *stage) {
    Wire__SetLimit limit = WIRE__SET_LIMIT__INIT;
    limit.kind = (char *)"client";
    limit.memory = (char *)"host";
    limit.limit = (char *)"50%";
    return ask(&WIRE_MESSAGE(SET_LIMIT, set_limit, 1, &limit), WIRE__MESSAGE__BODY_DONE) &&
           own_job(stage);
}

/* As `gpucachectl run` does. A daemon that has restarted keeps the job while its owner lives. */
static void end_job(struct stage *stage) {
    dial_close(&stage->job);
    own_job(stage);
    dial_close(&stage->job);
}

/* A buffer outlives a client that failed to remove it. */
static void remove_buffer(unsigned memory) {
    Wire__BufferName name = WIRE__BUFFER_NAME__INIT;
    name.memory = memory;
    name.name = (char *)"weights";
    ask(&WIRE_MESSAGE(REMOVE_BUFFER, remove_buffer, 1, &name), WIRE__MESSAGE__BODY_DONE);
}

/* Empties the cache, and says whether that leaves nothing at all. */
static bool books_are_empty(bool with_client) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Trim trim = WIRE__TRIM__INIT;
    const Wire__Message *answer =
        ask(&WIRE_MESSAGE(TRIM, trim, 1, &trim), WIRE__MESSAGE__BODY_TRIMMED)
            ? ask(&WIRE_MESSAGE(GET_STATS, get_stats, 1, &empty), WIRE__MESSAGE__BODY_STATS)
            : NULL;
    for (unsigned i = 0; answer && i < answer->stats->n_memories; i++) {
        const Wire__MemoryStats *m = answer->stats->memories[i];
        if (m->buffers) {
            remove_buffer(i);
            return false;
        }
        if (m->reserved || m->leased || m->pending || m->cached || m->published || m->retiring ||
            m->segments || m->orphaned || m->waiters || (m->withheld && !with_client))
            return false;
    }
    return answer && (with_client || answer->stats->n_clients == 0);
}

static bool nothing_is_charged(void) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    const Wire__Message *answer =
        ask(&WIRE_MESSAGE(GET_LIMITS, get_limits, 1, &empty), WIRE__MESSAGE__BODY_LIMITS);
    for (size_t i = 0; answer && i < answer->limits->n_limits; i++)
        if (answer->limits->limits[i]->used || strcmp(answer->limits->limits[i]->kind, "job") == 0)
            return false;
    return answer;
}

/* ---- The run ---- */

static bool client_holds_nothing(const struct stage *stage) {
    return books_are_empty(true) &&
           send(stage->client_input, "?", 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1 &&
           says("client.log", "holds no memory");
}

/* Memory that CUDA failed to fence or to free is kept on purpose, until the process ends. */
static bool may_keep_memory(const struct stage *stage, enum victim who) {
    static const char *const calls[] = {"cudaDeviceSynchronize",
                                        "cudaEventCreateWithFlags",
                                        "cudaEventQuery",
                                        "cudaEventRecord",
                                        "cudaFree",
                                        "cudaFreeHost",
                                        "cudaStreamIsCapturing",
                                        "cuMemAddressFree",
                                        "cuMemRelease",
                                        "cuMemUnmap"};
    const struct fault *fault = stage->fault;
    if (!fault->cuda_error || !fault->nth)
        return false;
    /* A daemon that cannot read a fence leaves the segment with its client. */
    bool may_keep = fault->onwards;
    for (size_t i = 0; fault->victim == who && i < LENGTH(calls); i++) {
        char line[TEXT_BYTES];
        snprintf(line, sizeof line, "cudasim: failing %s\n", calls[i]);
        may_keep |= says(who == DAEMON ? SANDBOX_DAEMON_LOG : "client.log", line);
    }
    return may_keep;
}

static const char *play(struct stage *stage) {
    stage->trial->was_noticed = !start_job(stage);
    start_client(stage);
    if (!EVENTUALLY(says("client.log", "done\n") || has_ended(stage->client)))
        return "the client hangs";
    if (has_ended(stage->client))
        return "the client crashed";
    stage->trial->was_noticed |= says("client.log", "unexpected");
    stage->trial->calls = stage->plan->allocations;
    stage->plan->nth = 0;

    /* The fault may come as late as these checks, whose trim makes the client close segments. */
    if (!EVENTUALLY(may_keep_memory(stage, LIBRARY) || client_holds_nothing(stage)))
        return "the client has closed everything, but still holds memory";
    if (!EVENTUALLY(may_keep_memory(stage, LIBRARY) || has_few_descriptors(stage, LIBRARY)))
        return "the client has leaked a descriptor";
    shutdown(stage->client_input, SHUT_WR);
    return reap(&stage->client) == 0 ? NULL : "the client leaked, crashed or hung at its exit";
}

static const char *check_daemon(struct stage *stage) {
    end_job(stage);
    if (!EVENTUALLY(books_are_empty(false) || has_ended(stage->daemon)))
        return "the daemon's books do not empty";
    if (has_ended(stage->daemon))
        return "the daemon crashed";
    if (!EVENTUALLY(nothing_is_charged()))
        return "a charge is left";
    /* After an answer on a new connection, the daemon has seen the earlier ones close. */
    Wire__Empty empty = WIRE__EMPTY__INIT;
    if (!connect_to_daemon(&stage->job) ||
        !ask_on(&stage->job, &WIRE_MESSAGE(PING, ping, 1, &empty)))
        return "the daemon does not answer";
    if (!EVENTUALLY(may_keep_memory(stage, DAEMON) || has_few_descriptors(stage, DAEMON)))
        return "the daemon has leaked a descriptor";
    kill(stage->daemon, SIGTERM);
    return reap(&stage->daemon) == 0 ? NULL : "the daemon leaked, crashed or hung at its exit";
}

static const char *run(struct stage *stage) {
    start_daemon(stage);
    if (!EVENTUALLY(says(SANDBOX_DAEMON_LOG, "listening") || has_ended(stage->daemon)))
        return "the daemon hangs at its start";
    if (!says(SANDBOX_DAEMON_LOG, "listening")) {
        const int status = reap(&stage->daemon);
        stage->trial->was_noticed = true;
        return stage->fault->victim == DAEMON && stage->fault->nth && (status == 1 || status == 2)
                   ? NULL
                   : "the daemon leaked or crashed at its start";
    }
    const char *failure = play(stage);
    failure = failure ? failure : check_daemon(stage);
    if (stage->fault->cuda_error)
        stage->trial->calls = stage->plan->cuda_calls;
    return failure ? failure : *sandbox_read("violations") ? "CUDA was misused" : NULL;
}

const char *trial_run(struct trial *trial, const struct fault *fault, const struct trial *clean) {
    sandbox_empty();
    setenv("CUDASIM_DIR", ".", 1);
    setenv("CUDASIM_DEVICES", "256", 1);
    setenv("CUDASIM_DELAY_US", "50", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("GPUCACHE_JOB", JOB_TEXT, 1);
    setenv("GPUCACHE_OPTIONS", clean ? "idle_ms=never,daemon_wait_ms=20" : "idle_ms=never", 1);
    *trial = (struct trial){0};
    struct stage stage = {.fault = fault,
                          .clean = clean,
                          .trial = trial,
                          .plan = plan_map(),
                          .client_input = -1,
                          .job = {.socket = -1, .page_descriptor = -1}};
    REQUIRE(stage.plan);
    stage.plan->nth = fault->cuda_error ? 0 : fault->nth;
    stage.plan->onwards = fault->onwards;

    const char *failure = run(&stage);
    const pid_t left[] = {stage.client, stage.daemon};
    for (size_t i = 0; i < LENGTH(left); i++)
        if (left[i] > 0 && kill(left[i], SIGKILL) == 0)
            sandbox_wait(left[i]);
    close(stage.client_input);
    dial_close(&stage.job);
    munmap(stage.plan, sizeof *stage.plan);
    return failure;
}

void trial_show_logs(void) {
    static const char *const logs[] = {"client.log", SANDBOX_DAEMON_LOG, "violations"};
    for (size_t i = 0; i < LENGTH(logs); i++)
        printf("--- %s\n%s", logs[i], sandbox_read(logs[i]));
}
