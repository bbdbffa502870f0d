#include "daemon/server/peers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "daemon/backend/descriptors.h"
#include "daemon/proc/device_nodes.h"
#include "daemon/server/connection.h"

enum { LOG_PERIOD_MS = 10000, LOG_LINES_MAX = 20, ADMIN_SESSIONS = 16 };

enum { SILENCE_MS = 250, USER_SHARES = 16 }; /* when descriptors are short */

/* A process counts until it is dead, with a session or without. */
struct user {
    struct map_entry uid;
    unsigned sessions, processes;
};

struct session {
    struct connection connection;
    struct peers *peers;
    struct list link, greeting_link;
    uint64_t hello_deadline_ms;
    uint32_t pid;
    struct identity *identity;
    struct user *user;
    int pidfd;               /* until the hello; or -1 */
    struct client *client;   /* after the hello */
    struct process *process; /* unless it is a control session */
    bool awaits_reload;
    uint64_t reload_id;
};

struct process {
    struct map_entry key;
    struct peers *peers;
    uint32_t pid;
    struct user *user;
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

static void answer(struct session *session, uint64_t id, int result, const char *report) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Refuse body;
    Wire__Message message =
        result < 0 ? refusal(&body, result, report) : WIRE_MESSAGE(DONE, done, 0, &empty);
    message.id = id;
    peers_send(session, &message, -1);
}

void peers_await_reload(void *argument, uint64_t request_id) {
    struct session *session = argument;
    if (session->awaits_reload)
        answer(session, session->reload_id, -EINTR, "a later request has taken its place");
    session->awaits_reload = true;
    session->reload_id = request_id;
}

void peers_answer_reloads(struct peers *peers, int result, const char *report) {
    LIST_FOR_EACH (struct session, session, &peers->sessions, link) {
        if (session->awaits_reload)
            answer(session, session->reload_id, result, report);
        session->awaits_reload = false;
    }
}

static void release_user(struct peers *peers, struct user *user) {
    if (user->sessions > 0 || user->processes > 0)
        return;
    map_remove(&peers->users, &user->uid);
    if (peers->users.count == 0)
        map_clear(&peers->users);
    free(user);
}

static void close_pidfd(struct session *session) {
    if (session->pidfd >= 0)
        close(session->pidfd);
    session->pidfd = -1;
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
    if (session->user) {
        session->user->sessions--;
        release_user(session->peers, session->user);
    }
    identity_drop(session->identity);
    close_pidfd(session);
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
    process->user->processes--;
    release_user(process->peers, process->user);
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

static int watch_process(struct process *process, struct session *session) {
    if (session->pidfd < 0)
        return 0;
    const int r = uv_poll_init(process->peers->loop, &process->poll, session->pidfd);
    if (r < 0)
        return r;
    process->pidfd = session->pidfd;
    session->pidfd = -1;
    return uv_poll_start(&process->poll, UV_READABLE, on_death);
}

static bool has_room(unsigned total, unsigned of_user, const struct identity *identity) {
    /* A few more for an administrator, who may have come to see why the daemon is full. */
    if (identity->is_superuser)
        return total < SESSIONS_MAX + ADMIN_SESSIONS;
    return total < SESSIONS_MAX && of_user < USER_SESSIONS_MAX;
}

static int find_process(struct session *session, const Wire__Hello *hello, struct process **found) {
    struct peers *peers = session->peers;
    /* The pid is part of the key and the user is compared, so no token makes one process pass for
     * another. Only processes of one user whose pids we cannot see are told apart by it alone. */
    const uint64_t key = (hello->token ^ map_hash(session->identity->uid)) << 22 | session->pid;
    struct process *process = MAP_FIND(&peers->processes, key, struct process, key);
    if (process) {
        *found = process->user == session->user ? process : NULL;
        return *found ? 0 : -EPERM;
    }
    if (!has_room((unsigned)peers->processes.count, session->user->processes, session->identity))
        return -EUSERS;
    if (!(process = malloc(sizeof *process)))
        return -ENOMEM;
    *process =
        (struct process){.peers = peers, .pid = session->pid, .user = session->user, .pidfd = -1};
    process->user->processes++;
    map_insert(&peers->processes, &process->key, key);
    int r = watch_process(process, session);
    if (r == 0 && !(process->client =
                        broker_add_client(peers->broker, session->identity, hello->name, process)))
        r = -ENOMEM;
    if (r < 0)
        peers_forget(process);
    else
        *found = process;
    return r;
}

/* ---- Sessions ---- */

static int begin_holder_session(struct session *session, const Wire__Hello *hello) {
    const int descriptor = memfd_create_sized("gpucache-page", sizeof(struct page), true);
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
    session->client =
        broker_add_client(session->peers->broker, session->identity, hello->name, NULL);
    if (!session->client)
        return -ENOMEM;
    broker_begin_session(session->client, session, NULL, -1);
    return 0;
}

static int on_hello(struct session *session, const Wire__Message *message, struct error *error) {
    if (message->body_case != WIRE__MESSAGE__BODY_HELLO || message->hello->version == 0)
        return error_set(error, -EPROTO, "a session must begin with a hello that has a version");
    const Wire__Hello *hello = message->hello;
    for (size_t i = 0; i < hello->n_jobs && i < WIRE_JOBS_MAX; i++)
        session->identity->jobs[i] = hello->jobs[i];
    session->identity->token = hello->token;
    session->identity->is_returning = !hello->is_first;
    list_remove(&session->greeting_link);
    if (!hello->control && !descriptors_are_left(FOR_CLIENT))
        return error_set(error, -EMFILE, NO_DESCRIPTORS);
    const int r = hello->control ? begin_control_session(session, hello)
                                 : begin_holder_session(session, hello);
    close_pidfd(session);
    return r < 0 ? error_set(error, r, "the daemon cannot take another session: %s", strerror(-r))
                 : 0;
}

/* Whoever connects in a loop must not be able to fill the log. */
static void log_ending(const struct session *session, const char *why) {
    struct peers *peers = session->peers;
    if (uv_now(peers->loop) >= peers->quiet_until_ms) {
        peers->quiet_until_ms = uv_now(peers->loop) + LOG_PERIOD_MS;
        peers->logged = 0;
    }
    if (peers->logged++ < LOG_LINES_MAX)
        log_warning("ending the session of pid %u: %s%s", session->pid, why,
                    peers->logged == LOG_LINES_MAX ? " (no more of these for some seconds)" : "");
}

static void turn_away(struct session *session, int code, const char *why) {
    log_ending(session, why);
    set_time(session->peers);
    if (session->identity)
        broker_note_turned_away(session->peers->broker, session->identity, session->client, why);
    answer(session, 0, code, why);
}

static int on_request(struct client *client, const Wire__Message *message, int descriptor,
                      struct error *error) {
    if (message->body_case != WIRE__MESSAGE__BODY_SHOW_NODE || !message->has_fd)
        return broker_receive(client, message, error);
    /* The client would not show it again in this session. */
    if (descriptor < 0)
        return error_set(error, -EMFILE,
                         "a device node's descriptor did not arrive; if the daemon has none left, "
                         "raise its RLIMIT_NOFILE");
    const struct open_file file = open_file_of(descriptor);
    return broker_show_node(client, message->show_node->memory, &file, error);
}

static bool on_message(struct connection *connection, const Wire__Message *message,
                       int descriptor) {
    struct session *session = CONTAINER_OF(connection, struct session, connection);
    struct error error;
    set_time(session->peers);
    /* A job keeps its session, so it must not have one of the last. */
    if (session->client && message->body_case == WIRE__MESSAGE__BODY_START_JOB &&
        !descriptors_are_left(FOR_CLIENT)) {
        answer(session, message->id, -EMFILE, NO_DESCRIPTORS);
        return true;
    }
    const int r = session->client ? on_request(session->client, message, descriptor, &error)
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

/* While they are short, sessions that say nothing make way. */
static bool find_descriptors(struct peers *peers, enum descriptor_use use) {
    LIST_FOR_EACH (struct session, session, &peers->greeting, greeting_link) {
        const uint64_t began_ms = session->hello_deadline_ms - WIRE_HELLO_TIMEOUT_MS;
        if (began_ms + SILENCE_MS > uv_now(peers->loop) || descriptors_are_left(FOR_MEMORY))
            break;
        turn_away(session, -EMFILE, "it has not said hello, and " NO_DESCRIPTORS);
        end_session(session);
    }
    return descriptors_are_left(use);
}

/* The last descriptors are not for a user who has many. */
static enum descriptor_use use_of(struct peers *peers, const struct identity *identity) {
    const struct user *user = MAP_FIND(&peers->users, identity->uid, struct user, uid);
    return identity->is_admin                                            ? FOR_ADMIN
           : user && user->sessions >= descriptors_limit() / USER_SHARES ? FOR_MEMORY
                                                                         : FOR_OPERATOR;
}

static int admit(struct session *session, struct error *error) {
    struct peers *peers = session->peers;
    const int r = credentials_read(session->connection.socket, peers->access, &session->identity,
                                   &session->pidfd);
    if (r < 0) {
        session->pidfd = -1;
        return error_set(error, r, "the daemon cannot tell who this is: %s",
                         descriptors_are_left(FOR_ADMIN) ? strerror(-r) : NO_DESCRIPTORS);
    }
    const struct identity *identity = session->identity;
    session->pid = identity->pid;
    if (!access_admits(peers->access, identity))
        return error_set(error, -EACCES,
                         "the daemon serves only its own user; start your own gpucached, or set "
                         "users=all in this one");
    if (!find_descriptors(peers, use_of(peers, identity)))
        return error_set(error, -EMFILE, NO_DESCRIPTORS);
    struct user *user = MAP_FIND(&peers->users, identity->uid, struct user, uid);
    if (!has_room(peers->session_count - 1, user ? user->sessions : 0, identity))
        return error_set(error, -EUSERS,
                         "the daemon has the most sessions that it allows (%d, and %d for a user); "
                         "end some processes",
                         SESSIONS_MAX, USER_SESSIONS_MAX);
    if (!user) {
        if (!(user = calloc(1, sizeof *user)))
            return out_of_host_memory(error);
        map_insert(&peers->users, &user->uid, identity->uid);
    }
    session->user = user;
    user->sessions++;
    return 0;
}

void peers_accept(struct peers *peers, int socket) {
    static const struct connection_handler handler = {on_message, on_end, on_closed};
    struct session *session = calloc(1, sizeof *session);
    if (!session || connection_open(&session->connection, peers->loop, socket, &handler) < 0) {
        free(session);
        close(socket);
        return;
    }
    session->peers = peers;
    session->pidfd = -1;
    session->hello_deadline_ms = uv_now(peers->loop) + WIRE_HELLO_TIMEOUT_MS;
    list_append(&peers->sessions, &session->link);
    list_append(&peers->greeting, &session->greeting_link);
    peers->session_count++;

    struct error error;
    const int r = admit(session, &error);
    if (r < 0 && r != -ESRCH)
        turn_away(session, r, error.text);
    if (r < 0)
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

void peers_init(struct peers *peers, uv_loop_t *loop, struct broker *broker,
                const struct access *access) {
    *peers = (struct peers){.loop = loop, .broker = broker, .access = access};
    list_init(&peers->sessions);
    list_init(&peers->greeting);
}
