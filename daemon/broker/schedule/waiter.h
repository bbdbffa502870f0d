/* How a request for memory begins and ends. queue.c decides when. */
#pragma once

#include "daemon/broker/memory/buffer.h"

/* Each that adds one returns 0 or -ENOMEM. */
int waiter_add_lease(struct account *account, uint64_t request_id, const Wire__Lease *lease);
int waiter_add_buffer(struct account *account, uint64_t request_id, struct buffer *buffer,
                      uint64_t wait_ms);
/* For the client's job. Its alternatives are added in their order. */
int waiter_add_job(struct account *account, uint64_t request_id, uint64_t size,
                   const Wire__StartJob *request);
/* For anything but a shortage. */
void waiter_refuse(struct waiter *waiter, int code, const char *report);
void waiter_refuse_for_shortage(struct waiter *waiter);
void waiter_refuse_for_deadlock(struct waiter *waiter);
/* It is blocked by live memory, and goes on waiting. */
void waiter_note_blocked(struct waiter *waiter);
void waiter_grant(struct waiter *waiter, struct segment *segment);
void waiter_admit_job(struct waiter *waiter);
void waiter_allocate(struct waiter *waiter);
void lease_allocated(struct segment *segment);
/* Refuses that request with EINTR; or with 0, drops all the client's. */
void waiters_cancel(struct client *client, uint64_t request_id);
