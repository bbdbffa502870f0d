/* The roster tells the next daemon who runs, under which limits, and with how much. What makes a
 * process hold more is written before the process hears of it; the rest follows within a moment. */
#pragma once

#include "daemon/broker/core/books.h"

void roster_write_job(struct quota *job);
/* Of a client that has a page. */
void roster_write(struct client *client);
/* Before a grant is sent. */
void roster_note_growth(struct account *account);
void roster_write_changes(struct broker *broker);
void roster_keep_up(struct broker *broker);
/* NULL if memory runs out. */
struct identity *roster_read_identity(const State__Identity *recorded);
