/* daemon=spawn: when to start a daemon, and waiting for it.
 *
 * Whoever locks the log beside the socket may start one, and hands it the locked file as its
 * stderr. So the lock is held for just as long as that daemon lives, whatever becomes of its
 * starter. All others dial until it answers, or until they get the lock because it has gone. */
#include "client/src/remote/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/src/base/state.h"
#include "client/src/remote/command.h"
#include "client/src/remote/connection.h"
#include "client/src/remote/reader.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/descriptor.h"
#include "common/log.h"
#include "common/text.h"

enum {
    START_MS_MAX = 60000, /* the driver can take many seconds for each GPU */
    POLL_MS_MAX = 50,
    /* One that was started well may have served another client and left before we dialed. */
    STARTS_MAX = 2,
    PAUSE_MS_MIN = 1000,
    PAUSE_MS_AFTER_FAILURE = 10000,
    PAUSE_MS_MAX = 300000,
};

struct attempt {
    struct sockaddr_un address; /* absolute, as the daemon has another current folder */
    char log[sizeof(struct sockaddr_un) + 8];
    unsigned starts;
};

/* The first whose folder will do: XDG_RUNTIME_DIR is often stale, or another user's. */
static int choose_place(struct attempt *attempt, const struct socket_paths *paths,
                        struct error *error) {
    int r = error_set(error, -EPERM, "%s is the place of a service; start that",
                      CLEAN(paths->addresses[0].sun_path));
    for (unsigned i = 0; i < paths->count && r < 0; i++) {
        attempt->address = paths->addresses[i];
        if (!socket_is_of_service(attempt->address.sun_path) &&
            (r = socket_make_absolute(&attempt->address, error)) == 0)
            r = socket_make_folder(attempt->address, false, error);
    }
    snprintf(attempt->log, sizeof attempt->log, "%s.log", attempt->address.sun_path);
    return r;
}

/* Returns the descriptor, -EWOULDBLOCK while a daemon has it, or another negative errno value. */
static int lock_log(const char *path, struct error *error) {
    const int log = DESCRIPTOR_OF(
        open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
    struct stat status = {0};
    int cause = log < 0 || fstat(log, &status) < 0 ? errno : 0;
    if (!cause && (!S_ISREG(status.st_mode) || status.st_uid != geteuid() || status.st_nlink > 1))
        cause = EPERM;
    if (!cause && flock(log, LOCK_EX | LOCK_NB) < 0)
        cause = errno;
    if (!cause)
        return log;
    if (log >= 0)
        close(log);
    return error_set(error, -cause,
                     "cannot keep its log in %s: %s; name another place in GPUCACHE_SOCKET",
                     CLEAN(path), strerror(cause));
}

static int explain_end(const struct attempt *attempt, int log, struct error *error) {
    char tail[512] = "";
    const off_t from = lseek(log, 0, SEEK_END) - (off_t)sizeof tail + 1;
    (void)!pread(log, tail, sizeof tail - 1, from > 0 ? from : 0);
    const char *text = text_trim(tail), *last_break = strrchr(text, '\n');
    char line[sizeof tail];
    text_clean(line, sizeof line, last_break ? last_break + 1 : text);
    return error_set(error, -EIO, "it has ended, and the last line of %s is \"%s\"", attempt->log,
                     line);
}

/* Returns 0 if a daemon lives now. */
static int start_unless_alive(struct attempt *attempt, struct error *error) {
    /* So that no child that another thread forks gets the locked file. */
    state_lock();
    const int log = lock_log(attempt->log, error);
    int r = log == -EWOULDBLOCK ? 0 : log;
    if (log >= 0) {
        r = attempt->starts++ < STARTS_MAX
                ? daemon_command_run(attempt->address.sun_path, log, error)
                : explain_end(attempt, log, error);
        close(log);
    }
    state_unlock();
    return r;
}

static int start_and_connect(const struct socket_paths *paths, struct error *error) {
    if (getauxval(AT_SECURE))
        return error_set(error, -EPERM, "this program has raised privileges; start gpucached");
    struct attempt attempt = {0};
    int r = choose_place(&attempt, paths, error);
    const uint64_t deadline_ms = clock_ms() + START_MS_MAX;
    for (uint64_t poll_ms = 1; r == 0 && (r = start_unless_alive(&attempt, error)) == 0;
         poll_ms = min_u64(poll_ms + 1, POLL_MS_MAX)) {
        sleep_us(1000 * (long)poll_ms);
        if (session_dial(true, error) == 0)
            return 0;
        if (clock_ms() >= deadline_ms || process_is_exiting())
            r = error_prefix(error, -ETIMEDOUT, "it runs (see %s), but ", attempt.log);
    }
    return r;
}

/* The first daemon that dies is replaced at once, and each further one after a longer pause. */
static void plan_next(struct spawning *spawning, bool has_failed) {
    const uint64_t now_ms = clock_ms();
    if (now_ms > spawning->not_before_ms + PAUSE_MS_MAX)
        spawning->pause_ms = 0;
    if (has_failed)
        spawning->pause_ms = max_u64(spawning->pause_ms, PAUSE_MS_AFTER_FAILURE);
    spawning->not_before_ms = now_ms + spawning->pause_ms;
    spawning->pause_ms = min_u64(max_u64(2 * spawning->pause_ms, PAUSE_MS_MIN), PAUSE_MS_MAX);
    spawning->has_failed = has_failed;
}

/* With the spawn lock held. */
static int spawn_if_due(struct spawning *spawning, struct error *error) {
    state_lock();
    const struct socket_paths paths = connection.paths;
    const bool is_connected = connection.connected, had_session = connection.session > 1;
    /* A service that restarts, or a daemon that stalls, must not lose its clients to a rival. */
    const bool has_one = connection.had_service || connection.dial_was_slow;
    state_unlock();
    if (is_connected)
        return 0;
    if (!has_one && paths.count > 0 && clock_ms() >= spawning->not_before_ms) {
        const int r = start_and_connect(&paths, &spawning->why_not);
        if (r < 0)
            error_prefix(&spawning->why_not, 0, "cannot start a daemon: ");
        /* Before any session the caller says it, with what it does instead. */
        if (r < 0 && had_session && !spawning->has_failed)
            log_warning("%s", spawning->why_not.text);
        plan_next(spawning, r < 0);
        if (r == 0)
            return 0;
    }
    if (spawning->has_failed)
        *error = spawning->why_not;
    return -ENOTCONN;
}

int session_spawn(struct error *error) {
    pthread_mutex_lock(&connection.spawn_lock);
    const int r = spawn_if_due(&connection.spawning, error);
    pthread_mutex_unlock(&connection.spawn_lock);
    return r;
}
