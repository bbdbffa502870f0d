/* What a process under a limit may hold when it has no daemon to ask: what is surely its own.
 *
 * That is its own limit, and its job's while no other process of the job holds anything. Under a
 * limit that it shares more widely, or beside others' reservations, it is only what it or its job
 * has reserved. A process is told before anything is granted that makes it less. While it cannot be
 * told, the rest of its job waits. */
#pragma once

#include "daemon/broker/core/books.h"

struct credit_list {
    Wire__Credits body;
    Wire__Credits__Credit entries[DEVICES_MAX], *list[DEVICES_MAX];
};

/* For the welcome of a client that has a page. */
void credits_begin(struct client *client, struct credit_list *credits);
/* After a charge to the client, its buffer or its job, and before the answer. */
void credits_update_around(struct account *account);
/* To the others in its jobs, once it has ended and holds nothing. */
void credits_pass_on(struct client *client);
/* After a change of limits or reservations. */
void credits_update_all(struct broker *broker);
/* Another of its job that has credit and cannot be told, or NULL. */
const struct client *credit_absentee(const struct account *account);
/* Of a client that is being recalled, or buried. */
void credit_set_holder(struct account *account, bool has_credit);
