/* The broker keeps the books and decides who gets which segment.
 *
 * It is a plain state machine and does no I/O: messages, finished jobs, deaths and the time come in
 * through the functions below, and messages and jobs go out through broker_host. No callback may
 * call back into the broker. */
#pragma once

#include "common/options.h"
#include "daemon/backend.h"
#include "proto/page.h"

struct broker;
struct client;

struct broker_host {
    void *context;
    uint32_t pid; /* for the statistics */
    /* `session` is what broker_begin_session() was given. `descriptor` is lent, or -1. */
    void (*send)(void *session, const Wire__Message *message, int descriptor);
    void (*submit)(void *context, unsigned memory, struct job *job);
    /* The client is gone, and its `process` and page are no longer used. */
    void (*forget)(void *process);
};

enum { CLIENT_SEGMENTS_MAX = 65536 }; /* held in one memory, and kept from earlier daemons */

/* `options` has an entry per device. The devices and the reason must outlive the broker. */
struct broker *broker_new(const struct broker_host *host, uint64_t instance,
                          const struct device *devices, const struct options *options,
                          unsigned count, const char *no_gpu_reason, uint64_t now_ms);
/* Forgets everything, and calls no driver: clients may still have segments and events open, and
 * the daemon's exit returns the rest. No job may be running. */
void broker_free(struct broker *broker);

uint64_t broker_capacity(const struct broker *broker, unsigned memory);

/* Before any other call, whenever time has passed. */
void broker_set_time(struct broker *broker, uint64_t now_ms);
/* Acts on all that has come in. Returns when to call it again at the latest, or TIME_NEVER. */
uint64_t broker_advance(struct broker *broker);
void broker_job_done(struct broker *broker, unsigned memory, struct job *job);

/* A client is one copy of the library in one process. It outlives its sessions. */
struct client *broker_add_client(struct broker *broker, uint32_t pid, const char *name,
                                 void *process);
/* Sends the welcome. A control session has no page. The client must have no session. */
void broker_begin_session(struct client *client, void *session, const struct page *page,
                          int page_descriptor);
/* Returns 0, or a negative errno value and the reason why this session must end. */
int broker_receive(struct client *client, const Wire__Message *message, struct error *error);
/* The client keeps its leases and mappings: a closed socket proves nothing about its kernels. */
void broker_end_session(struct client *client);
/* The process is dead, or was a control session: all that it held goes back to the driver. */
void broker_bury(struct client *client);

/* Aborts unless the books balance. For tests; it visits every segment. */
void broker_check(struct broker *broker);
