#include "daemon/server/server.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"
#include "daemon/backend/descriptors.h"
#include "daemon/backend/worker.h"
#include "daemon/config/reload.h"
#include "daemon/proc/presence.h"
#include "daemon/server/log_queue.h"
#include "daemon/server/lookout.h"
#include "daemon/server/loop.h"
#include "daemon/server/peers.h"
#include "daemon/server/restart.h"
#include "daemon/state/limited.h"
#include "daemon/state/state.h"
#include "daemon/systemd/watchdog.h"

enum {
    ACCEPTS_PER_TURN = 64,
    ACCEPT_PAUSE_MS = 100,
    FIRST_CLIENT_MS = 5000, /* on top of exit_idle_ms, for whoever has started the daemon */
    LIFE_MS_MIN = 1000,     /* a GPU that stays broken must not keep a core busy with restarts */
    SHORTAGE_LOG_MS = 60000,
    WORKER_STOP_S = 2,
    USER_DESCRIPTOR_SHARES = 4
};

struct server {
    struct server_setup *setup;
    struct broker *broker;
    struct access access;
    struct peers peers;
    struct state state;
    struct limited limited;
    bool was_told_to_stop;
    struct reload reload;
    struct watchdog watchdog;
    struct lookout lookout;
    struct worker workers[DEVICES_MAX];
    unsigned worker_count;
    uint64_t started_ms, exit_idle_ms;
    uint64_t accept_again_ms; /* TIME_NEVER unless accepting is paused */
    uint64_t exit_ms;         /* TIME_NEVER while the daemon is needed */
    uint64_t shortage_log_ms;

    uv_loop_t loop;
    uv_poll_t listening;
    uv_async_t work_done;
    uv_prepare_t before_sleep;
    uv_timer_t alarm;
    uv_signal_t signals[STOP_SIGNALS];
};

static void on_connection(uv_poll_t *poll, int status, int events) {
    (void)status;
    (void)events;
    struct server *server = poll->loop->data;
    lookout_hurry(&server->lookout);
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        const int socket =
            accept4(server->setup->listener.socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket >= 0) {
            peers_accept(&server->peers, socket);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            /* Out of descriptors: the socket would stay readable, and the loop would spin. */
            log_debug("cannot accept a client: %s", strerror(errno));
            descriptors_are_left(FOR_CACHE); /* so that the shortage is seen */
            uv_poll_stop(poll);
            server->accept_again_ms = uv_now(poll->loop) + ACCEPT_PAUSE_MS;
            return;
        }
    }
}

static void submit_work(void *context, unsigned memory, struct work_item *work) {
    struct server *server = context;
    watchdog_work_began(&server->watchdog, memory);
    worker_submit(&server->workers[memory], work);
}

static int keep_buffer(void *context, const State__Buffer *record, int descriptor,
                       struct error *error) {
    struct server *server = context;
    const int r = strcmp(record->memory, "host") == 0 ? memfd_seal_contents(descriptor) : 0;
    if (r < 0)
        return error_set(error, -EINVAL, "the buffer cannot be made read-only: %s", strerror(-r));
    return store_keep(&server->setup->store, record, descriptor, error);
}

static void discard_buffer(void *context, uint64_t id) {
    store_discard(&((struct server *)context)->setup->store, id);
}

static void record(void *context, enum journal_kind journal, const State__Entry *entry) {
    state_record(&((struct server *)context)->state, journal, entry);
}

static void tell_who_is_limited(struct server *server) {
    limited_update(&server->limited, server->broker, server->exit_idle_ms == TIME_NEVER);
}

static int save(void *context, enum journal_kind journal, struct error *error) {
    struct server *server = context;
    if (journal == JOURNAL_LIMITS)
        tell_who_is_limited(server);
    return state_save(&server->state, journal, error);
}

/* Clients take it like any other end of the daemon. */
static _Noreturn void restart(struct server *server) {
    uv_poll_stop(&server->listening);
    state_close(&server->state, server->broker, false);
    peers_end_sessions(&server->peers);
    watchdog_feed(&server->watchdog);
    restart_daemon(server->setup, excess(server->started_ms + LIFE_MS_MIN, uv_now(&server->loop)));
}

static void on_look(uv_loop_t *loop, bool is_ready) {
    if (!is_ready)
        return;
    log_info("the driver is ready; restarting");
    restart(loop->data);
}

static void on_work_done(uv_async_t *async) {
    struct server *server = async->loop->data;
    broker_set_time(server->broker, uv_now(async->loop));
    for (unsigned i = 0; i < server->worker_count; i++) {
        for (struct work_item *work; (work = worker_collect(&server->workers[i]));) {
            /* The broker never hears of it, so nothing that CUDA says from here on is believed. */
            if (work->result == -ENOTRECOVERABLE) {
                log_error("%s: CUDA has failed for good in this process (%s); restarting",
                          server->setup->node.devices[i].name, work->reason);
                restart(server);
            }
            watchdog_work_ended(&server->watchdog, i);
            broker_work_done(server->broker, i, work);
        }
    }
}

static void on_alarm(uv_timer_t *timer) {
    (void)timer; /* waking the loop is enough */
}

/* A client that connects too late gets no welcome, so it has lost nothing. */
static uint64_t exit_when_idle(struct server *server, uint64_t now_ms) {
    if (server->peers.session_count > 0 || server->peers.processes.count > 0 ||
        broker_has_buffers(server->broker))
        server->exit_ms = TIME_NEVER;
    else if (server->exit_ms == TIME_NEVER)
        server->exit_ms = time_after(now_ms, server->exit_idle_ms);
    if (server->exit_ms <= now_ms) {
        log_info("stopping: no clients and no buffers");
        uv_poll_stop(&server->listening);
        uv_stop(&server->loop);
    }
    return server->exit_ms;
}

static void relieve_descriptors(struct server *server, uint64_t now_ms) {
    if (!descriptors_are_short())
        return;
    if (now_ms >= server->shortage_log_ms) {
        server->shortage_log_ms = now_ms + SHORTAGE_LOG_MS;
        log_warning("most of the %u file descriptors are in use, so the cache is dropped; raise "
                    "RLIMIT_NOFILE (LimitNOFILE= in the unit, or ulimit -Hn)",
                    descriptors_limit());
    }
    broker_drop_descriptors(server->broker);
}

/* The broker decides once per turn of the loop, when it has seen all that has happened. */
static void on_before_sleep(uv_prepare_t *prepare) {
    struct server *server = prepare->loop->data;
    const uint64_t now_ms = uv_now(prepare->loop);
    if (server->accept_again_ms <= now_ms) {
        server->accept_again_ms = TIME_NEVER;
        uv_poll_start(&server->listening, UV_READABLE, on_connection);
    }
    uint64_t wake_ms = min_u64(server->accept_again_ms, peers_expire(&server->peers));
    broker_set_time(server->broker, now_ms);
    relieve_descriptors(server, now_ms);
    wake_ms = min_u64(wake_ms, broker_advance(server->broker));
    tell_who_is_limited(server);
    wake_ms = min_u64(wake_ms, time_after(now_ms, state_keep_up(&server->state)));
    wake_ms = min_u64(wake_ms, exit_when_idle(server, now_ms));
    if (wake_ms == TIME_NEVER)
        uv_timer_stop(&server->alarm);
    else
        uv_timer_start(&server->alarm, on_alarm, excess(wake_ms, now_ms), 0);
}

/* The pidfd lets the asker wait for the very end, from any PID namespace. */
static void obey_stop(struct server *server, void *session, uint64_t request_id) {
    const int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message done = WIRE_MESSAGE(DONE, done, request_id, &empty);
    done.has_fd = pidfd >= 0;
    peers_send(session, &done, pidfd);
    if (pidfd >= 0)
        close(pidfd);
    log_info("stopping: an administrator asked");
    server->was_told_to_stop = true;
    uv_stop(&server->loop);
}

static void obey(void *context, void *session, const Wire__Message *request) {
    struct server *server = context;
    if (request->body_case == WIRE__MESSAGE__BODY_STOP) {
        obey_stop(server, session, request->id);
        return;
    }
    peers_await_reload(session, request->id);
    reload_request(&server->reload);
}

static void report_reload(void *context, int result, const struct error *error) {
    struct error report;
    error_set(&report, 0, "the daemon keeps its old settings: %s", result < 0 ? error->text : "");
    peers_answer_reloads(&((struct server *)context)->peers,
                         result < 0 && result != -ENOMEM ? -EINVAL : result, report.text);
}

static int apply_settings(void *context, struct settings *settings, struct error *error) {
    struct server *server = context;
    broker_set_time(server->broker, uv_now(&server->loop));
    if (broker_reconfigure(server->broker, settings->model) < 0)
        return out_of_host_memory(error);
    /* It has decided the socket's place and mode, and who is connected. */
    const bool serves_all_users = server->access.serves_all_users;
    if (settings->access.serves_all_users != serves_all_users)
        log_warning("users stays %s until the daemon is restarted",
                    serves_all_users ? "all" : "own");
    server->access = settings->access;
    server->access.serves_all_users = serves_all_users;
    if (settings->general.exit_idle_ms != server->exit_idle_ms)
        server->exit_ms = TIME_NEVER; /* the count begins anew */
    server->exit_idle_ms = settings->general.exit_idle_ms;
    settings_apply_to_log(settings);
    free(server->setup->settings.config.text);
    server->setup->settings.config.text = settings->config.text;
    settings->config.text = NULL;
    return 0;
}

static int start_handles(struct server *server) {
    uv_loop_t *loop = &server->loop;
    uv_timer_init(loop, &server->alarm);
    watchdog_start(&server->watchdog, loop, server->setup->node.devices);
    uv_prepare_init(loop, &server->before_sleep);
    uv_prepare_start(&server->before_sleep, on_before_sleep);
    int r = uv_async_init(loop, &server->work_done, on_work_done);
    if (r == 0)
        r = uv_poll_init(loop, &server->listening, server->setup->listener.socket);
    if (server->setup->node.is_driver_pending)
        lookout_start(&server->lookout, loop, on_look);
    return r;
}

static int start(struct server *server) {
    struct server_setup *setup = server->setup;
    const struct broker_host host = {.context = server,
                                     .pid = (uint32_t)getpid(),
                                     .send = peers_send,
                                     .submit = submit_work,
                                     .forget = peers_forget,
                                     .keep = keep_buffer,
                                     .discard = discard_buffer,
                                     .record = record,
                                     .save = save,
                                     .look_for = presence_of,
                                     .epoch_ms = unix_time_ms() - uv_now(&server->loop),
                                     .command = obey,
                                     .user_segments_max =
                                         descriptors_limit() / USER_DESCRIPTOR_SHARES};
    server->started_ms = uv_now(&server->loop);
    server->access = setup->settings.access;
    server->exit_idle_ms = setup->settings.general.exit_idle_ms;
    server->exit_ms = time_after(server->started_ms + FIRST_CLIENT_MS, server->exit_idle_ms);
    uint64_t instance;
    if (getrandom(&instance, sizeof instance, 0) < 0)
        return -errno;
    server->broker =
        broker_new(&host, instance, setup->node.devices, setup->settings.options,
                   setup->node.device_count, setup->node.no_gpu_reason.text, uv_now(&server->loop));
    if (!server->broker)
        return -ENOMEM;
    peers_init(&server->peers, &server->loop, server->broker, &server->access);
    int r = broker_reconfigure(server->broker, setup->settings.model);
    if (r == 0)
        r = start_handles(server);
    while (r == 0 && server->worker_count < setup->node.device_count) {
        r = worker_start(&server->workers[server->worker_count],
                         &setup->node.devices[server->worker_count], &server->work_done);
        server->worker_count += r == 0;
    }
    return r < 0 ? r
                 : reload_start(&server->reload, &server->loop, &setup->node, apply_settings,
                                report_reload, server);
}

static void announce(const struct server *server) {
    const struct server_setup *setup = server->setup;
    for (unsigned i = 0; i < setup->node.device_count; i++) {
        const struct device *device = &setup->node.devices[i];
        log_info("serving %s%s%s with a capacity of %s", device->name,
                 device->product[0] ? ", " : "", device->product,
                 BYTES(broker_capacity(server->broker, i)));
        if (device->no_nodes_reason[0] && server->access.serves_all_users &&
            setup->settings.options[i].check_access)
            log_warning("%s is served to the daemon's own user alone: %s", device->name,
                        device->no_nodes_reason);
    }
    if (setup->node.no_gpu_reason.text[0])
        log_info("%s%s", setup->node.device_count == 1 ? "no GPU: " : "",
                 setup->node.no_gpu_reason.text);
    log_info("listening on %s%s", setup->listener.address.sun_path,
             server->access.serves_all_users ? ", for all users" : "");
    sd_notify(0, "READY=1");
}

static void stop(struct server *server) {
    sd_notify(0, "STOPPING=1");
    reload_stop(&server->reload);
    lookout_stop(&server->lookout);
    if (server->listening.loop)
        uv_close((uv_handle_t *)&server->listening, NULL);
    state_close(&server->state, server->broker, server->exit_ms <= uv_now(&server->loop));
    limited_close(&server->limited, !server->was_told_to_stop);
    listener_close(&server->setup->listener);
    if (server->broker)
        peers_end_sessions(&server->peers);
    for (unsigned i = 0; i < server->worker_count; i++) {
        if (!worker_stop(&server->workers[i], WORKER_STOP_S)) {
            log_warning("the driver of %s does not return; leaving without it",
                        server->setup->node.devices[i].name);
            log_queue_flush();
            _exit(EXIT_SUCCESS);
        }
    }
    if (server->broker)
        broker_free(server->broker);
    loop_close(&server->loop);
}

int server_run(struct server_setup *setup, struct error *error) {
    struct server server = {.setup = setup};
    int r = loop_open(&server.loop, server.signals, &server, error);
    if (r < 0)
        return r;
    if ((r = start(&server)) < 0) {
        error_set(error, r, "cannot start: %s", strerror(-r));
    } else {
        store_restore(&setup->store, server.broker, &server.loop);
        state_restore(&server.state, setup->listener.address.sun_path,
                      setup->listener.inherited || setup->listener.was_stale, server.broker);
        limited_open(&server.limited, setup->listener.address.sun_path);
        tell_who_is_limited(&server);
        announce(&server);
        uv_run(&server.loop, UV_RUN_DEFAULT);
    }
    stop(&server);
    return r;
}
