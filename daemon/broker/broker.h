/* The broker keeps the books and decides who gets which segment.
 *
 * It is a plain state machine and does no I/O: messages, finished work items, deaths and the time
 * come in through the functions below, and messages and work items go out through broker_host. No
 * callback may call back into the broker. */
#pragma once

#include "common/options.h"
#include "daemon/backend/backend.h"
#include "daemon/broker/core/identity.h"
#include "daemon/state.pb-c.h"
#include "proto/page.h"

struct broker;
struct client;

/* What outlasts a daemon, apart from buffers. The roster has the processes and jobs that run. */
enum journal_kind { JOURNAL_LIMITS, JOURNAL_EVENTS, JOURNAL_ROSTER, JOURNAL_KINDS };

enum presence { PRESENCE_GONE, PRESENCE_RUNNING, PRESENCE_UNKNOWN };

struct broker_host {
    void *context;
    uint32_t pid; /* for the statistics */
    /* `session` is what broker_begin_session() was given. `descriptor` is lent, or -1. */
    void (*send)(void *session, const Wire__Message *message, int descriptor);
    void (*submit)(void *context, unsigned memory, struct work_item *work);
    /* The client is gone, and its `process` and page are no longer used. */
    void (*forget)(void *process);
    /* A buffer is being published, and should outlast this daemon. `descriptor` is lent. A failure
     * refuses the publication. */
    int (*keep)(void *context, const State__Buffer *record, int descriptor, struct error *error);
    void (*discard)(void *context, uint64_t buffer);
    /* An administrator's stop or reload, which the host answers itself. It may be NULL. */
    void (*command)(void *context, void *session, const Wire__Message *request);
    /* When it returns, the entry must survive a crash of the daemon; an event only after save(). It
     * may be NULL. */
    void (*record)(void *context, enum journal_kind journal, const State__Entry *entry);
    /* Fails if some entry of that journal would not survive a crash. It may be NULL. */
    int (*save)(void *context, enum journal_kind journal, struct error *error);
    /* Of a process in the last daemon's roster. A holder that has called exec() is gone. */
    enum presence (*look_for)(void *context, const struct identity *identity, bool is_holder);
    uint64_t epoch_ms; /* the Unix time at which the broker's clock was 0 */
    /* Segments that take a descriptor, of one user other than root and the daemon's. */
    unsigned user_segments_max;
};

enum {
    CLIENT_SEGMENTS_MAX = 65536, /* held in one memory, and kept from earlier daemons */
    /* systemd passes the names of all stored descriptors in one variable, of at most 128 KiB. */
    BUFFERS_MAX = 2048,
    USER_BUFFERS_MAX = 256,
    USER_JOBS_MAX = 1024,
    RULES_MAX = 4096, /* groups and cgroups that have a limit or a reservation */
    STATE_VERSION = 1,
};

/* `options` has an entry per device. The devices and the reason must outlive the broker. */
struct broker *broker_new(const struct broker_host *host, uint64_t instance,
                          const struct device *devices, const struct options *options,
                          unsigned count, const char *no_gpu_reason, uint64_t now_ms);
/* Forgets everything, and calls no driver: clients may still have segments and events open, and
 * the daemon's exit returns the rest. No work item may be running. */
void broker_free(struct broker *broker);

uint64_t broker_capacity(const struct broker *broker, unsigned memory);
bool broker_has_buffers(const struct broker *broker);

/* Sets a limit or a reservation, for the config file or an administrator. Returns 0, or with
 * nothing changed -EINVAL, -ENODEV for a memory that is not there, -ESRCH, -ENOSPC or -ENOMEM. */
int broker_set_limit(struct broker *broker, const Wire__SetLimit *rule, struct error *error);
/* Takes the options, limits and reservations of `model`, a broker of the same devices that has no
 * clients. Those of single clients, of jobs and of an administrator stay, and so does
 * lease_timeout_ms. Returns 0, or -ENOMEM with nothing changed. */
int broker_reconfigure(struct broker *broker, struct broker *model);
/* Checks the text of a limit or a reservation, and reads it for the broker's own use. */
int broker_read_amount(const char *name, const char *text, uint64_t *amount, struct error *error);
int broker_read_priority(const char *name, const char *text, int32_t *priority,
                         struct error *error);
/* Takes back a buffer that an earlier daemon has kept. It owns `descriptor` if it succeeds. */
int broker_restore(struct broker *broker, const State__Buffer *record, int descriptor,
                   struct error *error);

/* Takes back an entry that an earlier daemon has recorded, after the buffers. One about a memory
 * that is not served is left as it is. Returns 0, -EBADMSG or -ENOMEM. */
int broker_recall(struct broker *broker, const State__Entry *entry);
/* After the last entry. Nothing is granted until those that were recalled are back, for a moment at
 * most. With `may_lack_some` that moment is waited out. */
void broker_recover(struct broker *broker, bool may_lack_some);
/* Before the sessions end with the daemon, which is not the end of their jobs. */
void broker_stop_recording(struct broker *broker);

/* Before any other call, whenever time has passed. */
void broker_set_time(struct broker *broker, uint64_t now_ms);
/* Acts on all that has come in. Returns when to call it again at the latest, or TIME_NEVER. */
uint64_t broker_advance(struct broker *broker);
void broker_work_done(struct broker *broker, unsigned memory, struct work_item *work);

/* Retires the cached segments that take a descriptor. */
void broker_drop_descriptors(struct broker *broker);

/* A client is one copy of the library in one process. It outlives its sessions, and may be one
 * that was recalled. */
struct client *broker_add_client(struct broker *broker, struct identity *identity, const char *name,
                                 void *process);
/* Sends the welcome. A control session has no page. The client must have no session. */
void broker_begin_session(struct client *client, void *session, const struct page *page,
                          int page_descriptor);
/* Returns 0, or a negative errno value and the reason why this session must end. */
int broker_receive(struct client *client, const Wire__Message *message, struct error *error);
/* The same for a show_node that has come with a descriptor of `file`. */
int broker_show_node(struct client *client, uint32_t memory, const struct open_file *file,
                     struct error *error);
/* The client keeps its leases and mappings: a closed socket proves nothing about its kernels. */
void broker_end_session(struct client *client);
/* The process is dead, or was a control session: all that it held goes back to the driver. */
void broker_bury(struct client *client);
/* For the events: a session is refused or ended. `client` is NULL before its hello. */
void broker_note_turned_away(struct broker *broker, const struct identity *identity,
                             const struct client *client, const char *why);

/* Visits those whom a limit covers, apart from single processes and jobs. A NULL subject means all.
 * The version changes whenever they may have. */
void broker_list_limited(struct broker *broker,
                         void (*visit)(void *context, const char *memory, const char *kind,
                                       const char *subject),
                         void *context);
uint64_t broker_rules_version(const struct broker *broker);

/* Aborts unless the books balance. For tests; it visits every segment. */
void broker_check(struct broker *broker);
