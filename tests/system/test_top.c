/* gpucachectl top, on a terminal of the test's own. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>

#include "tests/system/scenario.h"

#define TAKEN "\033[?1049h"
#define GIVEN_BACK "\033[?25h\033[?1049l"
#define FIRST_ROW "\033[1;1H\033[K"

static struct {
    int master, slave;
    pid_t pid;
    char text[1 << 18];
    size_t size;
} top;

/* In a group of its own, as a shell would have it; an orphaned group ignores SIGTSTP. */
static void prepare(void) {
    setpgid(0, 0);
    setenv("TERM", "xterm", 1);
    setenv("NO_COLOR", "1", 1);
    setenv("LC_ALL", "C", 1);
}

static void forget_output(void) {
    top.text[top.size = 0] = '\0';
}

static bool shows(const char *text) {
    if (top.size > sizeof top.text / 2)
        forget_output();
    const ssize_t count = read(top.master, top.text + top.size, sizeof top.text - 1 - top.size);
    top.text[top.size += count > 0 ? (size_t)count : 0] = '\0';
    return strstr(top.text, text);
}

static void resize(unsigned short rows, unsigned short columns) {
    REQUIRE(ioctl(top.master, TIOCSWINSZ, &(struct winsize){rows, columns, 0, 0}) == 0);
}

static bool echoes(void) {
    struct termios modes;
    REQUIRE(tcgetattr(top.slave, &modes) == 0);
    return modes.c_lflag & ECHO && modes.c_lflag & ICANON;
}

static void top_start(const char *interval) {
    top.master = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    REQUIRE(top.master >= 0 && unlockpt(top.master) == 0);
    top.slave = open(ptsname(top.master), O_RDWR | O_NOCTTY | O_CLOEXEC);
    resize(40, 120);
    forget_output();
    sandbox_next_role(AS(0, .prepare = prepare));
    top.pid = sandbox_spawn((const char *const[]){CTL_PROGRAM, "top", "--interval", interval, NULL},
                            (const int[]){dup(top.slave), dup(top.slave), dup(top.slave)});
    AWAIT(shows("\033[40;1H\033[K"));
    CU_ASSERT(shows(TAKEN) && !echoes());
}

/* Ends it with a signal, or with 0 by its key. */
static void top_end(int signal) {
    forget_output();
    REQUIRE(signal ? kill(top.pid, signal) == 0 : write(top.master, "q", 1) == 1);
    AWAIT(shows(GIVEN_BACK));
    CHECK_EQ(sandbox_wait(top.pid), signal ? 128 + signal : 0);
    CU_ASSERT(echoes());
    close(top.master);
    close(top.slave);
}

static void the_terminal_is_always_given_back(void) {
    DAEMON(NULL);
    static const int signals[] = {0, SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < LENGTH(signals); i++) {
        top_start("1h");
        top_end(signals[i]);
    }
    top_start("1h");
    int status;
    REQUIRE(kill(top.pid, SIGTSTP) == 0 && waitpid(top.pid, &status, WUNTRACED) == top.pid);
    AWAIT(shows(GIVEN_BACK));
    CU_ASSERT(WIFSTOPPED(status) && echoes());
    forget_output();
    kill(top.pid, SIGCONT);
    AWAIT(shows(TAKEN) && shows("gpucached"));
    CU_ASSERT(!echoes());
    top_end(0);
}

static void take_a_wide_name(void) {
    setenv("GPUCACHE_CLIENT_NAME", "caf\xc3\xa9\033[2J", 1);
}

static void check_fit(unsigned short rows, unsigned short columns) {
    forget_output();
    resize(rows, columns);
    kill(top.pid, SIGWINCH);
    AWAIT(shows(text_of("\033[%u;1H\033[K", rows)));
    CU_ASSERT(shows(FIRST_ROW) && !shows(text_of("\033[%u;1H", rows + 1U)) && !shows("\n"));
    for (const char *row = top.text; (row = strstr(row, "\033[K"));) {
        row += strlen("\033[K");
        CU_ASSERT(strcspn(row, "\033") <= columns);
    }
}

static void it_shows_who_holds_and_who_waits(void) {
    DAEMON(NULL);
    struct actor *holder = actor_start_as(AS(0, .prepare = take_a_wide_name), "");
    struct actor *waiter = actor_start("wait_ms=forever");
    DO(holder, "alloc 0 80");
    DO(holder, "alloc 1 20");
    DO(holder, "free 1");
    tell(waiter, "alloc 0 40");
    AWAIT(books()->waiters == 1);
    top_start("1h");
    CU_ASSERT(shows("##==") && shows("100 MiB of 100 MiB, waiting 1") && shows("caf??\\x1b[2J"));
    CU_ASSERT(shows("actor (segment)") && shows("wait     began") && !shows("\033[32m"));
    REQUIRE(write(top.master, "\033[C", 3) == 3);
    AWAIT(shows("holders 1-2/2 by held"));
    check_fit(12, 50);
    CU_ASSERT(shows("caf??"));
    check_fit(1, 1);
    top_end(0);

    CHECK_EQ(CTL_AS(AS(0), "top"), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "actor (segment)");
    CU_ASSERT_PTR_NULL(strchr(sandbox_read(CTL_OUT), '\033'));
    DO(holder, "free 0");
    DONE(waiter);
}

static void it_outlasts_a_daemon(void) {
    DAEMON(NULL);
    top_start("100ms");
    daemon_end(SIGKILL);
    AWAIT(shows("Waiting for the daemon"));
    DAEMON(NULL);
    AWAIT(shows(text_of("pid %d,", sandbox_daemon())));
    top_end(0);
}

/* As under nohup, and worse. The runner must hide it from what the tests start. */
__attribute__((constructor)) static void inherit_unusual_signals(void) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGTSTP);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
}

static const struct scenario scenarios[] = {
    SCENARIO(the_terminal_is_always_given_back, HOST),
    SCENARIO(it_shows_who_holds_and_who_waits, HOST),
    SCENARIO(it_outlasts_a_daemon, HOST),
};
SCENARIOS_MAIN(scenarios)
