#include "daemon/peers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "daemon/connection.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

enum { HELLO_TIMEOUT_MS = 10000 };

struct session {
    struct connection connection;
    struct peers *peers;
    struct list link, greeting_link;
    uint64_t hello_deadline_ms;
    uint32_t pid;
    struct client *client;   /* after the hello */
    struct process *process; /* unless it is a control session */
};

struct process {
    struct map_entry key;
    struct peers *peers;
    uint32_t pid;
    struct client *client;
    struct session *session;
    struct page *page;
    int pidfd; /* or -1 where the kernel has none; the flagged page then stands in */
    uv_poll_t poll;
};

static void set_time(struct peers *peers) {
    broker_set_time(peers->broker, uv_now(peers->loop));
}

static Wire__Message refusal(Wire__Refuse *body, int code, const char *report) {
    wire__refuse__init(body);
    body->error = (uint32_t)-code;
    body->report = (char *)report;
    return WIRE_MESSAGE(REFUSE, refuse, 0, body);
}

void peers_send(void *session, const Wire__Message *message, int descriptor) {
    connection_send(&((struct session *)session)->connection, message, descriptor);
}

static void end_session(struct session *session) {
    set_time(session->peers);
    if (session->process) {
        session->process->session = NULL;
        broker_end_session(session->client);
    } else if (session->client) {
        broker_bury(session->client);
    }
    list_remove(&session->link);
    list_remove(&session->greeting_link);
    session->peers->session_count--;
    connection_close(&session->connection);
}

/* ---- Processes ---- */

static void free_process(uv_handle_t *handle) {
    free(CONTAINER_OF(handle, struct process, poll));
}

void peers_forget(void *argument) {
    struct process *process = argument;
    if (!process)
        return;
    log_debug("pid %u is gone", process->pid);
    map_remove(&process->peers->processes, &process->key);
    if (process->peers->processes.count == 0)
        map_clear(&process->peers->processes);
    if (process->page)
        munmap(process->page, sizeof *process->page);
    if (process->pidfd < 0) {
        free(process);
        return;
    }
    uv_close((uv_handle_t *)&process->poll, free_process);
    close(process->pidfd);
}

static void on_death(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    struct process *process = CONTAINER_OF(poll, struct process, poll);
    /* What it released on its way out stays warm; whatever else it asked for is undone below. */
    if (process->session)
        connection_drain(&process->session->connection);
    set_time(process->peers);
    broker_bury(process->client);
}

static int open_pidfd(const struct session *session) {
    /* The socket's own pidfd cannot name another process that has since been given the pid. */
    int pidfd;
    socklen_t size = sizeof pidfd;
    if (getsockopt(session->connection.socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &size) == 0)
        return pidfd;
    if (errno == ENOPROTOOPT)
        pidfd = (int)syscall(SYS_pidfd_open, session->pid, 0);
    else
        pidfd = -1;
    return pidfd < 0 ? -errno : pidfd;
}

static int watch_process(struct process *process, const struct session *session) {
    const int pidfd = open_pidfd(session);
    if (pidfd < 0)
        return pidfd == -ENOSYS || pidfd == -EPERM ? 0 : pidfd;
    const int r = uv_poll_init(process->peers->loop, &process->poll, pidfd);
    if (r < 0) {
        close(pidfd);
        return r;
    }
    process->pidfd = pidfd;
    return uv_poll_start(&process->poll, UV_READABLE, on_death);
}

static int find_process(struct session *session, const Wire__Hello *hello, struct process **found) {
    struct peers *peers = session->peers;
    /* The pid is part of the key, so no token makes one process pass for another. */
    const uint64_t key = hello->token << 22 | session->pid;
    *found = MAP_FIND(&peers->processes, key, struct process, key);
    if (*found)
        return 0;
    if (peers->processes.count >= SESSIONS_MAX)
        return -EUSERS;
    struct process *process = malloc(sizeof *process);
    if (!process)
        return -ENOMEM;
    *process = (struct process){.peers = peers, .pid = session->pid, .pidfd = -1};
    map_insert(&peers->processes, &process->key, key);
    int r = watch_process(process, session);
    if (r == 0 &&
        !(process->client = broker_add_client(peers->broker, session->pid, hello->name, process)))
        r = -ENOMEM;
    if (r < 0)
        peers_forget(process);
    else
        *found = process;
    return r;
}

/* ---- Sessions ---- */

static int begin_holder_session(struct session *session, const Wire__Hello *hello) {
    const int descriptor = memfd_create_sealed("gpucache-page", sizeof(struct page));
    if (descriptor < 0)
        return descriptor;
    struct page *page = mmap(NULL, sizeof *page, PROT_READ, MAP_SHARED, descriptor, 0);
    struct process *process = NULL;
    const int r = page == MAP_FAILED ? -errno : find_process(session, hello, &process);
    if (process) {
        /* The client may have given up on a session whose end we have not yet read. */
        if (process->session)
            connection_drain(&process->session->connection);
        if (process->page)
            munmap(process->page, sizeof *page);
        process->page = page;
        process->session = session;
        session->process = process;
        session->client = process->client;
        broker_begin_session(session->client, session, page, descriptor);
        log_debug("pid %u has connected", session->pid);
    } else if (page != MAP_FAILED) {
        munmap(page, sizeof *page);
    }
    close(descriptor);
    return r;
}

static int begin_control_session(struct session *session, const Wire__Hello *hello) {
    session->client = broker_add_client(session->peers->broker, session->pid, hello->name, NULL);
    if (!session->client)
        return -ENOMEM;
    broker_begin_session(session->client, session, NULL, -1);
    return 0;
}

static int on_hello(struct session *session, const Wire__Message *message, struct error *error) {
    if (message->body_case != WIRE__MESSAGE__BODY_HELLO || message->hello->version == 0)
        return error_set(error, -EPROTO, "a session must begin with a hello that has a version");
    const Wire__Hello *hello = message->hello;
    if (!hello->control && session->pid == 0)
        return error_set(error, -EPERM,
                         "this process is in another PID namespace than the daemon; "
                         "run a daemon in the container, or share the host's namespace");
    list_remove(&session->greeting_link);
    const int r = hello->control ? begin_control_session(session, hello)
                                 : begin_holder_session(session, hello);
    return r < 0 ? error_set(error, r, "the daemon cannot take another session: %s", strerror(-r))
                 : 0;
}

static void turn_away(struct session *session, int code, const char *why) {
    log_warning("ending the session of pid %u: %s", session->pid, why);
    Wire__Refuse body;
    const Wire__Message message = refusal(&body, code, why);
    connection_send(&session->connection, &message, -1);
}

static bool on_message(struct connection *connection, const Wire__Message *message) {
    struct session *session = CONTAINER_OF(connection, struct session, connection);
    struct error error;
    set_time(session->peers);
    const int r = session->client ? broker_receive(session->client, message, &error)
                                  : on_hello(session, message, &error);
    if (r < 0)
        turn_away(session, r, error.text);
    return r == 0;
}

static void on_end(struct connection *connection, int status) {
    struct session *session = CONTAINER_OF(connection, struct session, connection);
    if (status == -EMSGSIZE)
        turn_away(session, status, "a message is longer than 64 KiB");
    else if (status == -EBADMSG)
        turn_away(session, status, "a message is malformed");
    end_session(session);
}

static void on_closed(struct connection *connection) {
    free(CONTAINER_OF(connection, struct session, connection));
}

void peers_accept(struct peers *peers, int socket) {
    static const struct connection_handler handler = {on_message, on_end, on_closed};
    struct session *session = calloc(1, sizeof *session);
    if (!session || connection_open(&session->connection, peers->loop, socket, &handler) < 0) {
        free(session);
        close(socket);
        return;
    }
    struct ucred credentials = {.uid = (uid_t)-1};
    socklen_t size = sizeof credentials;
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
    session->peers = peers;
    session->pid = (uint32_t)credentials.pid;
    session->hello_deadline_ms = uv_now(peers->loop) + HELLO_TIMEOUT_MS;
    list_append(&peers->sessions, &session->link);
    list_append(&peers->greeting, &session->greeting_link);
    peers->session_count++;

    if (credentials.uid != geteuid())
        turn_away(session, -EACCES,
                  "the daemon serves only its own user; start your own gpucached");
    else if (peers->session_count > SESSIONS_MAX)
        turn_away(session, -EUSERS, "the daemon has the most sessions that it allows");
    else
        return;
    end_session(session);
}

uint64_t peers_expire(struct peers *peers) {
    LIST_FOR_EACH (struct session, session, &peers->greeting, greeting_link) {
        if (session->hello_deadline_ms > uv_now(peers->loop))
            return session->hello_deadline_ms;
        turn_away(session, -ETIMEDOUT, "it has not said hello");
        end_session(session);
    }
    return TIME_NEVER;
}

void peers_end_sessions(struct peers *peers) {
    LIST_FOR_EACH (struct session, session, &peers->sessions, link)
        end_session(session);
}

void peers_init(struct peers *peers, uv_loop_t *loop, struct broker *broker) {
    *peers = (struct peers){.loop = loop, .broker = broker};
    list_init(&peers->sessions);
    list_init(&peers->greeting);
}
